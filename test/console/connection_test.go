package console

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/chromedp/chromedp"

	"github.com/ttygate/ttygate/test/harness"
)

// manualTicks stops the page's intervals. tick(ms) lets that much of their time pass.
const manualTicks = `{
	const intervals = new Map();
	let ids = 0;
	window.setInterval = (run, every) => (intervals.set(++ids, {run, every}), ids);
	window.clearInterval = (id) => intervals.delete(id);
	window.tick = (ms) => [...intervals].forEach(([id, {run, every}]) => {
		for (let at = every; at <= ms && intervals.has(id); at += every) run();
	});
}`

func TestStalledConnectionIsNoticedWithin30Seconds(t *testing.T) {
	t.Parallel()
	s := start(t, nil, nil)
	p := newTab(t).beforeLoad(manualTicks + `{
		window.sockets = window.frameCount = 0;
		window.WebSocket = class extends WebSocket {
			constructor(...args) {
				super(...args);
				sockets++;
				this.addEventListener("message", () => frameCount++);
			}
		};
	}`).visit(s.link("/#token=" + s.Token)).connected()
	for pings := 1; pings <= 6; pings++ { // a quiet minute
		p.eval("tick(10_000)")
		p.wait(fmt.Sprint("frameCount === ", 1+pings))
	}
	equal(t, "sockets and problems", p.eval("sockets")+p.texts("#problem"), "1")

	s.network.loseDown.Store(true)
	p.enter("echo hi").sees(".unconfirmed", "hi")
	harness.Eventually(t, "the turn", func() bool { return len(s.requests()) == 1 })
	p.eval("tick(30_000)")
	p.sees("#connection", "Reconnecting")
	s.network.cut()
	p.sees(".reply", "hi")
}

// client makes a Client in a page with no conversation of its own, and lists its states in "states".
func (p *tab) client(module, socket, getTicket string) *tab {
	p.t.Helper()
	p.eval(`import("` + module + `").then(({Client}) => {
		window.states = [];
		window.client = new Client("` + socket + `", ` + getTicket + `, {onState: (...state) => states.push(state.join(": "))});
	})`)
	return p
}

func TestClientOutlastsABrokenTicketServer(t *testing.T) {
	t.Parallel()
	s := start(t, nil, nil)
	// The first wait for a ticket passes at once, and so do the pauses between attempts.
	p := newTab(t).visit(s.link("/")).sees("dialog", "Sign in")
	p.eval(`{hurry() {
		const real = setTimeout;
		window.answers = [new Promise(() => {}), "Bad Gateway", "Bad Gateway", "<html>\n<h1>502</h1>", "<h1>502</h1>", '{"error":"down"}', "", "` + s.ticket(nil) + `\n"];
		window.setTimeout = (run, ms) => real(run, ms === 15_000 && states.length > 0 ? ms : 0);
	}}.hurry()`)
	p.client("/client.js", "tty", "() => answers.shift()").wait(`/^(open|refused)/.test(states.at(-1))`)
	states := strings.Split(p.eval(`states.join("\n")`), "\n")
	equal(t, "states", len(states), 8)
	contains(t, states[0], "reconnecting: The ticket did not come within 15 s")
	for _, state := range states[1 : len(states)-1] {
		contains(t, state, "looks like an error page")
	}
}

func TestClientStopsItsWaitingInputsAndNeverRepeatsACommand(t *testing.T) {
	t.Parallel()
	s := newStage(t, nil)
	p := newTab(t).visit(s.url).client("/client.js", "tty", "() => "+literal(stageTicket))
	s.accept()
	p.wait("states.length > 0").eval(`window.outcomes = Promise.all(["one", "two", "/stop", "three"].map((text) =>
		client.input(text).then(({status}) => status, ({message}) => message))), 0`)
	first := s.expect("input")
	equal(t, "second frame", s.expect("input").Text, "/stop")
	s.send(began(first.ID, "one"))
	p.wait("client.running")
	_ = s.socket.CloseNow()
	s.accept()
	s.send(ended(first.ID, "aborted", ""))
	third := s.expect("input")
	equal(t, "third frame", third.Text, "three")
	s.send(ended(third.ID, "ok", ""))
	equal(t, "outcomes", p.eval("outcomes"), "aborted,Stopped before it was sent.,The connection was lost, so this command may not have run.,ok")
}

// behindNginx serves each site under /agents/ and its name, to the user "ada" with the password "open". It returns
// the origin, and the log of the requests that went astray.
func behindNginx(t *testing.T, sites map[string]*site) (origin, strays string) {
	strays = filepath.Join(t.TempDir(), "strays")
	users := writeFile(t, "users", []byte("ada:{PLAIN}open\n"))
	var locations strings.Builder
	for name, s := range sites {
		fmt.Fprintf(&locations, "location /agents/%s/ { auth_basic agents; auth_basic_user_file %s; proxy_pass https://%s/; }\n", name, users, s.Addr)
	}
	proxy := harness.StartProxy(t, "nginx", fmt.Sprintf(`listen unix:LISTEN; proxy_http_version 1.1;
		proxy_set_header Host $http_host; proxy_set_header Upgrade $http_upgrade; proxy_set_header Connection upgrade;
		%s location / { access_log %s; return 404; }`, &locations, strays))
	return "http://" + startRelay(t, proxy.Socket).addr(), strays
}

func TestEverythingWorksUnderAPrefixBehindBasicAuth(t *testing.T) {
	t.Parallel()
	a, b := start(t, env{"TTY_PATH": "/own/tty"}, nil), start(t, nil, nil)
	a.converse("c", 1, 45)
	origin, strays := behindNginx(t, map[string]*site{"a": a, "b": b})
	equal(t, "status without the password", harness.Request(t, &http.Client{Transport: &http.Transport{DisableKeepAlives: true}}, "GET", origin+"/agents/a/", a.Token, nil).Status, 401)
	withPassword := strings.Replace(origin, "//", "//ada:open@", 1)

	p := newTab(t).visit(withPassword + "/agents/a/#conversation=c&token=" + a.Token).connected()
	p.downloadsAFile()
	p.scrollsBackTo("echo 1").edit("echo 1").enter("Behind nginx").shows("#rows .title", "Behind nginx")
	p.click("#text").write("for a").visit(withPassword + "/agents/b/#conversation=c&token=" + b.Token).connected()
	equal(t, "the other agent's draft", p.draft(), "")
	p.visit(origin+"/agents/a/?conversation=c").sees(".file", "usage.csv").click("#new").sees("#welcome", "").connected()
	equal(t, "address", p.click("#sign-out").sees("dialog", "Sign in").eval("location.href"), origin+"/agents/a/")

	command := nodeCommand(t, a, "--input-type=module", "--eval", `import { Api } from "../../gateway/console/web/client.js";
		const api = new Api("`+withPassword+`/agents/a/own/tty", () => process.env.TTY_TOKEN);
		console.log((await api.conversation("c")).title);`)
	equal(t, "the title in Node", string(must(command.Output())), "Behind nginx\n")
	equal(t, "requests outside the prefix", string(must(os.ReadFile(strays))), "")
}

func TestProxyThatHidesThePagesOriginIsNamed(t *testing.T) {
	t.Parallel()
	s := start(t, env{"TTY_ORIGINS": "https://app.example.com"}, nil)
	proxy := httptest.NewServer(&httputil.ReverseProxy{
		Rewrite:   func(r *httputil.ProxyRequest) { r.SetURL(&url.URL{Scheme: "https", Host: s.Addr}) }, // and with it Host, as nginx does by default
		Transport: s.Client.Transport,
	})
	t.Cleanup(proxy.Close)
	newTab(t).visit(strings.Replace(proxy.URL, "127.0.0.1", "localhost", 1)+"/#ticket="+s.ticket(nil)).sees("#outage", "TTY_ORIGINS")
}

func TestHeaderSaysWhenTheAgentIsDown(t *testing.T) {
	t.Parallel()
	s, network := withAgentBehindARelay(t)
	p := newTab(t).beforeLoad(manualTicks).visit(s.link("/#token=" + s.Token)).connected()
	network.down()
	p.wait(`(tick(10_000), document.querySelector("#connection").textContent === "Agent down")`).sees("#outage", "cannot reach the agent")
	p.do(chromedp.Reload()).sees("#connection", "Agent down").fits("agent-down")
	network.up()
	equal(t, "banner", p.click("#text").enter("echo back").sees(".reply", "back").connected().texts("#outage"), "")
}

func TestReloadDuringADrainSaysSo(t *testing.T) {
	t.Parallel()
	script, resume := pausing()
	s := start(t, nil, script)
	p := s.signIn(t).enter("pause").sees(".reply", "before")
	equal(t, "error", s.Signal(syscall.SIGTERM), nil)
	harness.Eventually(t, "the drain", func() bool { return s.DoAs("", "GET", s.AdminURL("/readyz"), nil).Status != http.StatusOK })
	p.do(chromedp.Reload()).sees("#outage", "shutting down")
	resume()
	s.Wait()
	s.Restart()
	p.sees(".reply", "before after")
}
