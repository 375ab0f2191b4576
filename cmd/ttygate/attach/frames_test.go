package attach

import (
	"bufio"
	"bytes"
	"fmt"
	"io"
	"testing"

	"github.com/go-json-experiment/json/jsontext"
	"github.com/gobwas/ws"

	"github.com/ttygate/ttygate/bridge/tty"
)

func TestTheGatewaysTextTakesTheQuickWay(t *testing.T) {
	var translator tty.Translator
	var batch tty.Batch
	err := translator.Feed(&batch, []byte(`{"kind":"append","delta":"a,\"b\""}`+"\n"+`{"kind":"event","event":{"type":"assistant_thought","text":"é"}}`))
	lines, _ := tty.Stamp(nil, batch.Full, 7)
	var got string
	for line := range bytes.Lines(lines) {
		kind, text, seq := decodeText(bytes.TrimSpace(line), nil)
		got += fmt.Sprintf("%s %s %d;", kind, text, seq)
	}
	if want := `delta a,"b" 7;thought é 8;`; got != want || err != nil {
		t.Errorf("got %q, %v; want %q", got, err, want)
	}
}

func FuzzTheQuickWayAgreesWithTheSlow(f *testing.F) {
	f.Add([]byte(`{"type":"delta","text":"a\n\ud83d\ude00,","seq":12}`))
	f.Add([]byte(`{"type":"thought","text":"a","id":"b","seq":1}`))
	f.Fuzz(func(t *testing.T, message []byte) {
		var slow frame
		slow.decode(message)
		kind, text, seq := decodeText(message, nil)
		if kind != "" && jsontext.Value(message).IsValid() && (kind != slow.Type || string(text) != slow.Text || seq != slow.Seq) {
			t.Fatalf("got %s %q %d, want %+v", kind, text, seq, slow)
		}
	})
}

// BenchmarkDelta follows a delta from its frame to the terminal.
func BenchmarkDelta(b *testing.B) {
	const burst = 1000
	var wire bytes.Buffer
	for seq := range burst {
		_ = ws.WriteFrame(&wire, ws.NewTextFrame(fmt.Appendf(nil, `{"type":"delta","text":"token ","seq":%d}`, 100_000+seq)))
	}
	s, gateway, sock := sending(b), &link{}, &socket{in: bufio.NewReaderSize(nil, 64<<10)}
	s.screen.out = io.Discard
	for b.Loop() {
		sock.in.Reset(bytes.NewReader(wire.Bytes()))
		_ = sock.readLoop(func(message []byte) error {
			gateway.pass(b.Context(), message)
			return nil
		}, func() {})
		s.deliver(gateway.pile.take())
		_ = s.draw()
	}
	b.ReportMetric(float64(b.Elapsed())/float64(b.N*burst), "ns/delta")
}
