package bridge

import (
	"bytes"
	"errors"
	"fmt"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/ttygate/ttygate/bridge/tty"
	"github.com/ttygate/ttygate/metrics"
)

// publish logs one finished thing of about this size.
func publish(h *Hub, conversation string, size int) {
	c := h.lock(conversation)
	defer c.unlock()
	c.log.markEnd(c.publishLocked(tty.Message("m", strings.Repeat("x", size))), "")
}

func TestFinishedTurnsStayForAnHour(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		h := newHub(t, nil, 1<<20)
		first := attach(t, h, Attachment{Conversation: "a", Full: true})
		first.say(`{"type":"input","text":"hello"}`)
		synctest.Wait()
		resume := Attachment{Conversation: "a", Full: true, Resume: true, Epoch: first.read()[0].Epoch}
		first.leave()

		for _, step := range []struct {
			after time.Duration
			want  string
		}{{59 * time.Minute, "hello input result"}, {3 * time.Minute, "hello gap"}} {
			time.Sleep(step.after)
			c := attach(t, h, resume)
			if got := types(c.read()); got != step.want {
				t.Errorf("after %v: %s, want %s", step.after, got, step.want)
			}
			c.leave()
		}
		time.Sleep(62 * time.Minute)
		if left := len(h.all()); left != 0 {
			t.Errorf("%d conversations are left", left)
		}
	})
}

func TestAPlainConversationKeepsNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		h := newHub(t, nil, 1<<20)
		c := attach(t, h, Attachment{Conversation: "a"})
		defer c.leave()
		c.say(`{"type":"input","text":"hello"}`)
		synctest.Wait()
		if got := types(c.read()); got != "hello result" || h.memory.used.Load() != 0 {
			t.Errorf("%s, with %d bytes kept", got, h.memory.used.Load())
		}
	})
}

func TestAStalledSocketIsShedAndItsNeighbourIsNot(t *testing.T) {
	h := newHub(t, nil, 64<<20)
	stalled, healthy := attach(t, h, Attachment{Conversation: "a", Full: true}), attach(t, h, Attachment{Conversation: "a", Full: true})
	buffer := make([]byte, 0, 1<<20)
	for sent := 0; !stalled.wasShed(); sent += 256 << 10 {
		publish(h, "a", 256<<10)
		if healthy.Take(buffer, 0, testFraming); sent > maxQueueBytes+1<<20 {
			t.Fatal("the queue has no bound")
		}
	}
	// A full log can be replayed, and live frames still have room behind it.
	late := attach(t, h, Attachment{Conversation: "a", Full: true, Resume: true})
	for range 16 {
		publish(h, "a", 256<<10)
	}
	if healthy.wasShed() || late.wasShed() || len(stalled.read()) > 0 {
		t.Errorf("shed: healthy %v, late %v", healthy.wasShed(), late.wasShed())
	}
	for _, c := range []*client{stalled, healthy, late} {
		c.leave()
	}
	requireEmpty(t, h)
}

func TestAllLogsAndQueuesTogetherStayInTheBudget(t *testing.T) {
	const budget = 2 << 20
	h := newHub(t, nil, budget)
	healthy := attach(t, h, Attachment{Conversation: "healthy", Full: true})
	clients := []*client{healthy}
	for i := range 50 {
		clients = append(clients, attach(t, h, Attachment{Conversation: fmt.Sprint(i), Full: true}))
	}
	for round := range 500 {
		publish(h, fmt.Sprint(round%50), 64<<10)
		clients[1+round%50].Take(make([]byte, 0, 4096), 0, testFraming) // it stalls inside a frame
		publish(h, "healthy", 10)
		if healthy.read(); h.memory.used.Load() > budget {
			t.Fatalf("%d bytes in use", h.memory.used.Load())
		}
	}
	if healthy.wasShed() {
		t.Error("a socket that keeps up was shed")
	}
	for _, c := range clients {
		c.leave()
	}
	requireEmpty(t, h)
}

func TestAFrameSharedByManySocketsCountsOnce(t *testing.T) {
	h := newHub(t, nil, 1<<20)
	var viewers []*client
	for range 500 {
		viewers = append(viewers, attach(t, h, Attachment{Conversation: "a", Full: true}))
	}
	publish(h, "a", 256<<10)
	for _, c := range viewers {
		if c.wasShed() {
			t.Fatal("a viewer was shed")
		}
		c.leave()
	}
	requireEmpty(t, h)
}

func TestAFullSpoolDisplacesOnlyStalledUploads(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const size = 100 << 10
		spool := NewSpool(t.TempDir(), 2*size, metrics.New("test"))
		upload := func(fill byte) (*Spooled, error) {
			m := spool.New()
			t.Cleanup(m.Close)
			_, err := m.Write(bytes.Repeat([]byte{fill}, size))
			return m, err
		}
		whole, _ := upload('a')
		if err := whole.Complete(); err != nil {
			t.Fatal(err)
		}
		stalled, _ := upload('b')
		refused, err := upload('c')
		if refused.Close(); !errors.Is(err, errSpoolFull) {
			t.Errorf("beside a live upload: %v", err)
		}

		time.Sleep(stalledAfter)
		if _, err := upload('d'); err != nil {
			t.Errorf("beside a stalled upload: %v", err)
		}
		if _, err := stalled.Write([]byte("more")); !errors.Is(err, errDisplaced) || spool.Used() != 2*size {
			t.Errorf("the stalled upload: %v, with %d bytes in use", err, spool.Used())
		}
		err = whole.View(func(kept []byte) error {
			if bytes.Count(kept, []byte("a")) != size {
				return errors.New("it has changed")
			}
			return nil
		})
		if err != nil {
			t.Errorf("the complete message: %v", err)
		}
	})
}

func TestACrowdCanJoinALongTurnOfSingleTokens(t *testing.T) {
	h := newHub(t, nil, 16<<20)
	viewers := []*client{attach(t, h, Attachment{Conversation: "a", Full: true})}
	const tokens = 20_000
	for range tokens {
		c := h.lock("a")
		c.showLocked(c.log.extend(tty.Message("m", "token")))
		c.unlock()
	}
	for range 500 {
		viewers = append(viewers, attach(t, h, Attachment{Conversation: "a", Full: true, Resume: true}))
	}
	for _, c := range []*client{viewers[0], viewers[500]} {
		if frames := c.read(); len(frames) != 1+tokens || frames[tokens].Seq != tokens {
			t.Errorf("a viewer got %d frames", len(frames))
		}
	}
	publish(h, "a", 1) // ends it
	for _, c := range viewers {
		c.leave()
	}
	requireEmpty(t, h)
}

func TestIdleViewersUseNoBudget(t *testing.T) {
	h := newHub(t, nil, 1<<20)
	for i := range 2000 {
		c := attach(t, h, Attachment{Conversation: fmt.Sprint(i), Full: true})
		defer c.leave()
		c.read()
	}
	if used := h.memory.used.Load(); used != 0 {
		t.Errorf("%d bytes in use", used)
	}
}
