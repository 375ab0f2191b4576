package tty

import (
	"bytes"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"io"
	"math/rand/v2"
	"reflect"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/ttygate/ttygate/bridge/operator"
)

// requestBody takes a message as far as the agent's request.
func requestBody(message string, w io.Writer) error {
	c, err := ParseFrame([]byte(message), func() {})
	if err != nil {
		return err
	}
	_, _ = io.WriteString(w, `{"effort":"`+c.Effort+`"`)
	return operator.EncodeInput(w, c.Text, c.Attachments)
}

func withImage(mediaType, data string) string {
	return `{"type":"input","images":[{"mediaType":"` + mediaType + `","data":"` + data + `"}]}`
}

func TestBadFramesNameTheirCause(t *testing.T) {
	image := `{"mediaType":"image/png","data":"QQ=="}`
	for _, test := range [][2]string{
		{``, "not valid JSON"},
		{`{"type":"input"`, "not valid JSON"},
		{`[1]`, "must be a JSON object"},
		{`null`, "no type"},
		{`{"type":"dance"}`, "unknown frame type"},
		{`{"type":7}`, "type must be a string"},
		{`{"type":"input","text":" \n"}`, "blank"},
		{`{"type":"input","text":["a"]}`, "text must be a string"},
		{`{"type":"input","text":"` + strings.Repeat("a", MaxTextBytes+1) + `"}`, "text is over"},
		{`{"type":"input","text":"a","id":"` + strings.Repeat("a", 129) + `"}`, "id is over 128"},
		{`{"type":"input","text":"a","effort":"extreme"}`, "effort must be one of"},
		{`{"type":"input","images":{}}`, "images must be a list"},
		{`{"type":"input","images":[1]}`, "images[0] must be an object"},
		{`{"type":"input","images":[{"mediaType":"image/png"}]}`, "images[0].data must be a string"},
		{`{"type":"input","images":[` + strings.Repeat(image+",", 4) + image + `]}`, "more than 4 images"},
		{`{"type":"input","files":[{"mediaType":"application/x-sh","name":"a.out","data":"AAE="}]}`, `"a.out": files[0] is not supported`},
		{withImage("image/bmp", "QQ=="), "png, jpeg, gif or webp"},
		{withImage("application/pdf", "QQ=="), "png, jpeg, gif or webp"},
		{withImage("image/png", "data:image/png;base64,QQ=="), "no data: prefix"},
		{withImage("image/png", "Q!=="), "not valid base64"},
		{withImage("image/png", "QQ==QQ=="), "not valid base64"},
		{withImage("image/png", ""), "is empty"},
		{withImage("image/png", strings.Repeat("A", MaxImageBytes+4)), "over 8 MiB"},
		{`{"type":"steer","text":""}`, "blank"},
		{`{"type":"steer","text":"` + strings.Repeat("👋", 4001) + `"}`, "over 8000"},
		{`{"type":"answer","answers":[{}]}`, "interactionId"},
		{`{"type":"answer","interactionId":"a"}`, "answers must be a list"},
		{`{"type":"auth"}`, "needs token"},
	} {
		if err := requestBody(test[0], io.Discard); err == nil || !strings.Contains(err.Error(), test[1]) {
			t.Errorf("%.70s: error %v, want %q", test[0], err, test[1])
		}
	}
}

func TestTheRequestHoldsOnlyCheckedFields(t *testing.T) {
	const start = `{"effort":"","text":`
	for _, test := range [][2]string{
		{`{"type":"input","text":"a","toolEnvironment":{},"metadata":{"cron":{}},"conversationId":"x","images":null}`, start + `"a"}`},
		{` {"type":" Input ","text":"half \ud83d","effort":"LOW","model":"m"}` + "\r\n", `{"effort":"low","text":"half ` + "\uFFFD" + `"}`},
		{withImage("Image/JPG", `QR`), start + `"","attachments":[{"data":"QQ==","kind":"image","mimeType":"image/jpeg"}]}`},
		{`{"type":"input","files":[{"name":"a\".txt","mediaType":"text/plain; charset=utf-8","data":"","text":"x"}]}`,
			start + `"","attachments":[{"data":"","kind":"document","mimeType":"text/plain","name":"a\".txt"}]}`},
	} {
		var body strings.Builder
		if err := requestBody(test[0], &body); err != nil || body.String() != test[1] {
			t.Errorf("%s\ngave %s (%v)\nwant %s", test[0], &body, err, test[1])
		}
	}
	if err := requestBody(withImage("image/png", strings.Repeat("A", MaxImageBytes)), io.Discard); err != nil {
		t.Errorf("an image at the limit: %v", err)
	}
}

func TestBase64IsPutRightHoweverItWasWrapped(t *testing.T) {
	random := rand.New(rand.NewPCG(3, 4))
	for range 200 {
		data := make([]byte, []int{1, 24570, 49148}[random.IntN(3)]+random.IntN(12)) // around the ends of pieces
		for i := range data {
			data[i] = byte(random.Uint32())
		}
		canonical := base64.StdEncoding.EncodeToString(data)
		text := []string{canonical, strings.TrimRight(canonical, "=")}[random.IntN(2)]
		width, blank := 1+random.IntN(100), []string{"", `\n`, `\r\n`, " ", `\n\t`}[random.IntN(5)]
		var given strings.Builder
		for ; text != ""; text = text[min(width, len(text)):] {
			given.WriteString(text[:min(width, len(text))] + blank)
		}
		escaped := given.String()
		if random.IntN(2) == 0 {
			escaped = strings.NewReplacer("/", `\/`, "+", `\u002B`, "=", `\u003d`).Replace(escaped)
		}
		var body strings.Builder
		if err := requestBody(withImage("image/png", escaped), &body); err != nil || !strings.Contains(body.String(), `"`+canonical+`"`) {
			t.Fatalf("%d bytes, wrapped at %d with %q: %v", len(data), width, blank, err)
		}
	}
}

func TestAnswersAsPeopleGiveThem(t *testing.T) {
	options := []operator.Option{{ID: "a", Label: "Red"}, {ID: "b", Label: "Dark blue"}, {ID: "c", Label: "1"}}
	for _, test := range []struct {
		text   string
		multi  bool
		picked string // empty for free text
	}{
		{"2", false, "b"}, {" 2.\n", false, "b"}, {"dark BLUE", false, "b"}, {"1", false, "c"},
		{"4", false, ""}, {"0", false, ""}, {"2, 3", false, ""}, {"red, I think", true, ""},
		{"2,3", true, "b c"}, {"red, dark blue", true, "a b"}, {"2 and 3", true, "b c"}, {"2 2", true, "b"},
	} {
		want := operator.Answer{QuestionID: "q", SelectedOptionIDs: strings.Fields(test.picked)}
		if test.picked == "" {
			want.CustomReply = test.text
		}
		if got := ParseAnswer(&operator.Question{ID: "q", MultiSelect: test.multi, Options: options}, test.text); !reflect.DeepEqual(got, want) {
			t.Errorf("%q: %+v, want %+v", test.text, got, want)
		}
	}
}

func FuzzParseFrame(f *testing.F) {
	f.Add(withImage("image/png", `QU\nJD\/w`))
	f.Add(`{"type":"input","id":1,"text":"a","model":"m","files":[{"name":"n","mediaType":"text/csv","data":"QQ"}]}`)
	f.Add(`{"type":"answer","interactionId":"a","answers":[{"questionId":"q","customReply":"x"}]}`)
	f.Fuzz(func(t *testing.T, message string) {
		var body bytes.Buffer
		if err := requestBody(message, &body); err != nil {
			checkFrames(t, Error("", err))
			return
		}
		var request struct{ Attachments []struct{ Data string } }
		if err := json.Unmarshal(body.Bytes(), &request); err != nil {
			t.Fatalf("%s: %v", &body, err)
		}
		for _, a := range request.Attachments {
			if _, err := base64.StdEncoding.Strict().DecodeString(a.Data); err != nil {
				t.Fatalf("%q is not canonical: %v", a.Data, err)
			}
		}
	})
}

func TestRepeatedListsCostNoMoreThanOne(t *testing.T) {
	releases := 0
	_, err := ParseFrame([]byte(`{`+strings.Repeat(`"files":[{"name":"a","data":"QQ"}],`, 1000)+`"type":"input"}`), func() { releases++ })
	if releases != MaxFiles+1 || fmt.Sprint(err) != `"a": more than 10 files` {
		t.Errorf("%d releases, and %v", releases, err)
	}
}

func TestBodiesOfHTTPTurns(t *testing.T) {
	asText := func(id string) func([]byte, func()) (*Frame, error) {
		return func(body []byte, _ func()) (*Frame, error) { return ParseText(body, id) }
	}
	for _, test := range []struct {
		parse      func([]byte, func()) (*Frame, error)
		body, want string // the id and the text, or a part of the error
	}{
		{ParseInput, `{"text":"a","id":7}`, "7:a"},
		{ParseInput, "\uFEFF" + `{"type":"Input","text":"a"}` + "\r\n", ":a"},
		{ParseInput, `{"type":"cancel"}`, "type must be input"},
		{ParseInput, `{"prompt":"a"}`, `unknown field "prompt"`},
		{ParseInput, `{"text":"a","files":[{"data":"QQ","size":1}]}`, ":a"},
		{ParseInput, `{"text":"a","files":[{"data":"QQ"},`, "not valid JSON"},
		{ParseInput, `{"text":"a","files":[{"data":"QQ"}],"prompt":"a"}`, `unknown field "prompt"`},
		{ParseInput, `{"text":"a"} {}`, "not valid JSON"},
		{ParseInput, `"a"`, "must be a JSON object"},
		{ParseInput, `{}`, "blank"},
		{asText("x"), `{"text":"a"}`, `x:{"text":"a"}`},
		{asText(""), "\uFEFFa\r\n", ":a\r\n"},
		{asText(""), "\xff\xfea\x00\xe9\x00", ":aé"},
		{asText(""), "caf\xe9", ":caf\uFFFD"},
		{asText(""), "\uFEFF \r\n", "blank"},
		{asText(""), strings.Repeat("a", MaxTextBytes+1), "text is over"},
		{asText(strings.Repeat("x", 129)), "a", "id is over 128"},
		{asText("\xff"), "a", "id must be UTF-8"},
	} {
		f, err := test.parse([]byte(test.body), func() {})
		if got := f.ID + ":" + f.Text; err == nil && got != test.want || err != nil && !strings.Contains(err.Error(), test.want) {
			t.Errorf("%.40q gave %.40q (%v), want %q", test.body, got, err, test.want)
		}
	}
}

// The message may be mapped read-only, and unmapped once its attachments have been encoded.
func FuzzParseInput(f *testing.F) {
	f.Add([]byte(`{"id":1,"text":"a\n","model":"m","effort":"low","files":[{"name":"n","mediaType":"text/csv","data":"QQ"}]}`), "id")
	f.Add([]byte(`{"type":"answer","interactionId":"a","answers":[{"questionId":"q","selectedOptionIds":["o"],"customReply":"x"}]}`), "")
	f.Add([]byte(`{"type":"auth","token":"t"}`), "\xff")
	f.Add([]byte("\xfe\xff\x00a"), "")
	f.Fuzz(func(t *testing.T, body []byte, id string) {
		for _, parse := range []func([]byte, func()) (*Frame, error){ParseInput, ParseFrame, func(body []byte, _ func()) (*Frame, error) { return ParseText(body, id) }} {
			message := bytes.Clone(body)
			frame, err := parse(message, func() {})
			if err == nil && frame.Type == "input" {
				if !utf8.ValidString(frame.Text+frame.ID) || strings.TrimSpace(frame.Text) == "" && frame.Attachments == nil {
					t.Fatalf("took %+v", frame)
				}
				err = operator.EncodeInput(io.Discard, frame.Text, frame.Attachments)
			}
			if !bytes.Equal(message, body) {
				t.Fatal("the message was changed")
			}
			before := fmt.Sprint(*frame, err)
			clear(message)
			if after := fmt.Sprint(*frame, err); after != before {
				t.Fatalf("%q points into the message", before)
			}
		}
	})
}

func FuzzParseAnswer(f *testing.F) {
	f.Add("1, two", true)
	f.Fuzz(func(t *testing.T, text string, multi bool) {
		q := &operator.Question{MultiSelect: multi, Options: []operator.Option{{ID: "a", Label: "One"}, {ID: "b", Label: "Two"}}}
		a := ParseAnswer(q, text)
		picked, free := len(a.SelectedOptionIDs), a.CustomReply != ""
		if strings.TrimSpace(text) != "" && (free == (picked > 0) || picked > 2 || picked > 1 && !multi) {
			t.Errorf("the agent would refuse %+v", a)
		}
	})
}
