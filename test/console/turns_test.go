package console

import (
	"bytes"
	"encoding/base64"
	"fmt"
	"image"
	"image/png"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	cdpbrowser "github.com/chromedp/cdproto/browser"
	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"

	"github.com/ttygate/ttygate/bridge/operator/demo"
	"github.com/ttygate/ttygate/test/harness"
)

func TestTurnWithTools(t *testing.T) {
	t.Parallel()
	p := start(t, nil, nil).signIn(t).enter("tools").sees(".usage", "3 steps")
	equal(t, "entries", p.eval(`[...document.querySelector(".sheet").children].map((e) => e.className)`),
		"user,thought,prose reply,tool done,prose reply,tool done,prose reply,details")
	equal(t, "calls", p.texts(".tool .name, .tool .preview"), "Bash|df -h /var|Bash|du -sh /var/*")
	p.sees(".tool .outcome", " ms").sees(".usage", "tokens in").sees(".usage", "$0.").sees("#total", "$0.")
	p.sees("#announcer", "/var is 92% full")

	equal(t, "folded text", p.texts(".tool pre, .thought .prose"), "")
	p.click(".tool summary").sees(".tool pre", "/dev/sda2")
	p.click(".thought summary").sees(".thought .prose", "The disk is a good thing to check")

	p.click("#text").enter("fail").sees(".failure", "The model's provider failed: 503")
}

func TestSteerAndStop(t *testing.T) {
	t.Parallel()
	s := start(t, nil, nil)
	p := s.signIn(t).enter("slow").sees(".reply", "count slowly")
	p.enter("go left").sees(".reply", "You steered me: “go left”").sees(".user .hint", "Steered")
	p.press(kb.Escape).shows(".stopped", "Stopped").idle()
	equal(t, "bubbles", p.texts(".user .text, .tool"), "slow|go left")

	p.enter("slow again").wait(visible(".reply") + `.at(-1).matches(".user:nth-last-child(2) + *")`)
	p.click("#stop").idle()
	equal(t, "stopped turns", s.Metric(`ttygate_turns_total{status="aborted"}`), 2)
}

func TestSteeringThatComesTooLateIsTheNextTurn(t *testing.T) {
	t.Parallel()
	s, resume := settling(t, "requeue")
	p := s.signIn(t).enter("pause").sees(".reply", "before")
	p.enter("echo late").sees(".unconfirmed", "echo late")
	resume()
	p.sees(".reply", "late").idle()
	equal(t, "transcript", p.texts(".user .text, .reply"), "pause|before after|echo late|late")
}

// withhold keeps back the page's frames of one type until release() sends the last. With alsoNow it is sent twice.
func (p *tab) withhold(frameType string, alsoNow bool) *tab {
	p.eval(fmt.Sprintf(`{patch() {
		const send = WebSocket.prototype.send;
		WebSocket.prototype.send = function (data) {
			const wanted = JSON.parse(data).type === %q;
			if (wanted) window.release = () => send.call(this, data);
			if (!wanted || %t) send.call(this, data);
		};
	}}.patch()`, frameType, alsoNow))
	return p
}

func TestSteeringThatCrossesTheResultIsTheNextTurn(t *testing.T) {
	t.Parallel()
	script, resume := pausing()
	p := start(t, nil, script).signIn(t).enter("pause").sees(".reply", "before")
	p.withhold("steer", false).enter("echo late").sees(".unconfirmed", "echo late")
	resume()
	p.idle().eval("release()")
	equal(t, "transcript", p.sees(".reply", "late").idle().texts(".user .text, .reply"), "pause|before after|echo late|late")
	equal(t, "problem", p.texts("#problem"), "")
}

// settling is a site whose agent at once gives all steering this status, and has the script of pausing.
func settling(t *testing.T, status string) (_ *site, resume func()) {
	script, resume := pausing()
	return startWrapped(t, nil, script, func(next http.Handler) http.Handler {
		return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if strings.HasSuffix(r.URL.Path, "/live-input") {
				fmt.Fprintf(w, `{"status":%q}`, status)
			} else {
				next.ServeHTTP(w, r)
			}
		})
	}), resume
}

func TestSteeringThatIsNotTakenIsTheNextTurn(t *testing.T) {
	t.Parallel()
	s, resume := settling(t, "unavailable")
	p := s.signIn(t).enter("pause").sees(".reply", "before").enter("echo late").sees(".unconfirmed", "echo late")
	resume()
	equal(t, "transcript", p.sees(".reply", "late").idle().texts(".user .text, .reply"), "pause|before after|echo late|late")
}

func TestSteeringThatFindsTheQueueFullRunsLater(t *testing.T) {
	t.Parallel()
	s, resume := settling(t, "requeue")
	p := s.signIn(t).enter("pause").sees(".reply", "before")
	for range 8 { // as many as may wait
		waiting := s.Open("conversation_id=c")
		waiting.Send(harness.Input("echo waiting"))
		waiting.Send(harness.Input("echo refused"))
		waiting.Until("error")
	}
	watcher := s.Open("conversation_id=c&stream=full")
	p.enter("echo late")
	equal(t, "status", watcher.Until("steered").Last().Status, "unavailable")
	resume()
	p.sees(".reply", "late")
}

func TestResendThatCrossesItsResultShowsOneReply(t *testing.T) {
	t.Parallel()
	p := start(t, nil, nil).signIn(t).withhold("input", true)
	p.enter("echo one").sees(".reply", "one").idle().eval("release()")
	equal(t, "replies", p.enter("echo two").sees(".reply", "two").idle().texts(".reply"), "one|two")
}

func TestCutInputIsNotRecalled(t *testing.T) {
	t.Parallel()
	s := start(t, nil, nil)
	other := s.Open("conversation_id=c&stream=full")
	other.Turn("echo whole")
	other.Turn("model " + strings.Repeat("x", 300<<10))
	equal(t, "recalled bytes", len(s.signIn(t).sees(".user .hint", "shortened").press(kb.ArrowUp).draft()), len("echo whole"))
}

func TestReloadInMidTurn(t *testing.T) {
	t.Parallel()
	script, resume := pausing()
	s := start(t, nil, script)
	p := s.signIn(t).enter("echo one").sees(".reply", "one").idle()
	p.enter("pause").sees(".reply", "before").reload().sees(".reply", "before").sees("#stop", "Stop")
	resume()
	equal(t, "transcript", p.idle().texts(".user .text, .reply"), "echo one|one|pause|before after")
	equal(t, "announced", p.texts("#announcer p"), "before after")
	equal(t, "turns", len(s.requests()), 2)

	equal(t, "last input", p.press(kb.ArrowUp).draft(), "pause")
	equal(t, "the one before", p.press(kb.ArrowUp).draft(), "echo one")
	equal(t, "back again", p.press(kb.ArrowDown+kb.ArrowDown).draft(), "")
}

func TestOutageAndCrash(t *testing.T) {
	t.Parallel()
	script, resume := pausing()
	s := start(t, nil, script)
	s.converse("c", 1, 2)
	s.post("c", "Stand up")
	p := s.signIn(t).sees(".message", "Stand up")
	s.network.down()
	p.sees("#outage", "Cannot reach the gateway").enter("pause").sees(".unconfirmed", "pause")
	s.network.up()
	p.sees(".reply", "before")
	equal(t, "outage", p.texts("#outage"), "")

	const transcript = ".user .text, .prose, .gap"
	s.Restart()
	equal(t, "transcript", p.sees(".stopped", "Interrupted").idle().texts(transcript), "echo 1|1|echo 2|2|Stand up|pause|before")
	resume()
	p.click(".retry").sees(".reply", "before after").idle()

	s.network.loseUp.Store(true)
	p.enter("echo unsure")
	harness.Eventually(t, "the input to be lost", func() bool { return s.network.lostUp.Load() > 0 })
	s.Restart()
	s.network.cut()
	equal(t, "transcript", p.sees(".reply", "unsure").texts(transcript), "echo 1|1|echo 2|2|Stand up|pause|before|pause|before after|echo unsure|unsure")
	equal(t, "turns", len(s.requests()), 5)
	p.reload().sees(".stopped", "Interrupted")
}

func TestTwoTabs(t *testing.T) {
	t.Parallel()
	script, _ := pausing()
	s := start(t, nil, script)
	first := s.signIn(t).enter("pause").sees(".reply", "before")
	second := s.signIn(t).sees(".reply", "before").click("#stop").idle()
	first.sees(".stopped", "Stopped")

	second.enter("ask")
	first.choose(".question .option")
	for _, p := range []*tab{first, second} {
		p.sees(".reply", "You chose")
		equal(t, "transcript", p.idle().texts(".user .text, .tool, .option, .answer, .reply"), "pause|before|ask|Staging|You chose: Staging.")
	}

	s.post("c", "Stand up")
	first.sees(".message", "Stand up").sees("#announcer", "Message: Stand up")
	second.sees(".message", "Stand up")
}

func TestQuestionsByKeyboardAcrossAReload(t *testing.T) {
	t.Parallel()
	p := start(t, nil, nil).signIn(t).enter("survey").sees(".question", "Where should I deploy?").reload().reads()
	p.do(chromedp.KeyEvent(kb.Tab, chromedp.KeyModifiers(chromedp.ModifierShift))).press(" ").sees(".option", "Soak").reads()
	p.press(" "+kb.Tab+kb.Tab+" "+kb.Tab+" ").sees(".option", "Tonight")
	p.click("#text").enter("On Friday").sees(".reply", "You chose: Production; Lint, Soak; On Friday.")
	equal(t, "answers", p.texts(".answer"), "Production|Lint, Soak|On Friday")
}

func TestHeldMessageArrivesOnce(t *testing.T) {
	t.Parallel()
	s := start(t, nil, nil)
	s.post("c", "While you were out")
	p := s.signIn(t).sees(".message", "While you were out").reload()
	p.enter("echo end").sees(".reply", "end")
	equal(t, "messages", p.texts(".message .prose"), "While you were out")
}

func TestScheduledPromptShowsItsReplyOnce(t *testing.T) {
	t.Parallel()
	s := start(t, nil, nil)
	p := s.signIn(t)
	s.Do("POST", harness.ConversationPath("c", "schedules"), harness.Object{"prompt": "echo All is well", "in": "1s"})
	p.sees(".message", "All is well").idle()
	equal(t, "transcript", p.texts(".user .hint, .prose"), "Scheduled prompt|All is well")
}

// give pastes or drops a file, whose content is a JavaScript expression.
func (p *tab) give(how, name, mediaType, content string) *tab {
	p.t.Helper()
	p.eval(fmt.Sprintf(`{give() {
		const data = new DataTransfer();
		data.items.add(new File([%s], %q, {type: %q}));
		const init = {clipboardData: data, dataTransfer: data, bubbles: true, cancelable: true};
		document.querySelector("#text").dispatchEvent(%q === "paste" ? new ClipboardEvent("paste", init) : new DragEvent("drop", init));
	}}.give()`, content, name, mediaType, how))
	return p
}

func TestImagesAndFiles(t *testing.T) {
	t.Parallel()
	var picture bytes.Buffer
	equal(t, "error", png.Encode(&picture, image.NewGray(image.Rect(0, 0, 40, 30))), nil)
	content := fmt.Sprintf("Uint8Array.fromBase64(%q)", base64.StdEncoding.EncodeToString(picture.Bytes()))
	s := start(t, nil, nil)
	p := s.signIn(t)

	p.give("drop", "huge.png", "image/png", "new Uint8Array(7 << 20)")
	p.sees("#problem", "huge.png is 7 MiB, and the limit for one image is 6 MiB. Attach a smaller image.")
	for _, how := range []string{"paste", "drop", "paste", "drop", "paste"} {
		p.give(how, "a.png", "image/png", content)
	}
	p.sees("#problem", "up to 4 images").click("#attachments button")
	p.do(chromedp.SetUploadFiles(chromedp.CSS("#picker"), []string{writeFile(t, "notes.txt", []byte("notes"))})).sees("#attachments", "notes.txt")
	p.enter("").sees(".reply", "I received").wait(`document.querySelector(".user img").naturalWidth === 40`)

	got := s.requests()[0].Attachments
	if len(got) != 4 || !bytes.Equal(got[2].Data, picture.Bytes()) || got[3].Name != "notes.txt" || string(got[3].Data) != "notes" {
		t.Errorf("the agent got %+v", got)
	}

	p.idle().give("drop", "a.exe", "application/x-msdownload", `"MZ\0\0"`).enter("run this").sees("#problem", "a.exe")
	equal(t, "the draft that came back", p.sees("#attachments", "a.exe").draft(), "run this")
	p.click("#attachments button").reload().sees(".user .file-name", "notes.txt")
}

var downloading sync.Mutex // the browser has one folder for downloads

// downloadsAFile has the demo agent publish its file, and saves it.
func (p *tab) downloadsAFile() {
	p.enter("file").sees(".file", "usage.csv")
	downloading.Lock()
	defer downloading.Unlock()
	folder := p.t.TempDir()
	must(chromedp.CallBrowser(p.ctx, cdpbrowser.SetDownloadBehavior, cdpbrowser.SetDownloadBehaviorParams{Behavior: "allow", DownloadPath: folder}))
	p.click(".file")
	harness.Eventually(p.t, "the download", func() bool {
		saved, _ := os.ReadFile(filepath.Join(folder, "usage.csv"))
		return bytes.HasPrefix(saved, []byte("folder,gigabytes\n"))
	})
}

func TestReplyFileAndModelPicker(t *testing.T) {
	t.Parallel()
	s := start(t, nil, nil)
	p := s.signIn(t)
	p.pick("#model", demo.OtherModel).pick("#effort", "low").downloadsAFile()
	equal(t, "model", s.requests()[0].Model+" "+s.requests()[0].Effort, demo.OtherModel+" low")
}
