package webtest

import (
	"context"
	_ "embed"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/chromedp/cdproto/browser"
	"github.com/chromedp/cdproto/cdp"
	"github.com/chromedp/cdproto/emulation"
	"github.com/chromedp/cdproto/input"
	cdppage "github.com/chromedp/cdproto/page"
	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"
	"github.com/google/go-cmp/cmp"

	"github.com/millrace-mq/millrace/cmd/internal/testbed"
)

//go:embed testdata/user.js
var userScript string

// otherHost is a name that the test browser resolves to loopback. Unlike
// localhost, the browser does not treat it as a secure context.
const otherHost = "millrace.test"

// page is the single tab of a test browser. Any unexpected console message fails
// the test, such as an exception, a CSP violation or a failed request.
type page struct {
	t   *testing.T
	ctx context.Context
	// expected lists substrings of the console messages that the test allows.
	expected atomic.Pointer[[]string]
}

func newPage(t *testing.T) *page {
	options := append(chromedp.DefaultExecAllocatorOptions[:],
		chromedp.ExecPath(program(t, "chromium")), chromedp.DisableGPU, chromedp.Flag("hide-scrollbars", true),
		chromedp.Flag("disable-component-update", true), chromedp.Flag("no-proxy-server", true),
		chromedp.Flag("host-resolver-rules", "MAP "+otherHost+" 127.0.0.1, MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"))
	allocator, free := chromedp.NewExecAllocator(context.WithoutCancel(t.Context()), options...)
	ctx, cancel := chromedp.NewContext(allocator)
	p := &page{t: t, ctx: ctx}
	p.expect()
	messages, read := chromedp.Console(ctx), make(chan struct{})
	go func() {
		defer close(read)
		for m, err := range messages {
			if err != nil {
				return
			}
			expected := slices.ContainsFunc(*p.expected.Load(), func(part string) bool { return strings.Contains(m.Text, part) })
			if m.Type != chromedp.ConsoleDebug && !expected {
				t.Errorf("on the console: %s (%s:%d)", m, m.URL, m.Line+1)
			}
		}
	}()
	t.Cleanup(func() {
		cancel()
		free()
		<-read
	})
	command(p, cdppage.AddScriptToEvaluateOnNewDocument, cdppage.AddScriptToEvaluateOnNewDocumentParams{Source: userScript})
	command(p, emulation.SetFocusEmulationEnabled, emulation.SetFocusEmulationEnabledParams{Enabled: true})
	p.do(chromedp.EmulateViewport(1360, 860))
	return p
}

// expect allows console messages that contain one of the given substrings, from
// now on. It replaces the previous list.
func (p *page) expect(parts ...string) { p.expected.Store(&parts) }

func command[P, R any](p *page, c cdp.Command[P, R], params P) R {
	p.t.Helper()
	result, err := chromedp.Call(p.ctx, c, params)
	must(p.t, err)
	return result
}

func (p *page) do(steps ...chromedp.Action[chromedp.Void]) {
	p.t.Helper()
	ctx, cancel := context.WithTimeout(p.ctx, waitTimeout)
	defer cancel()
	must(p.t, chromedp.Do(ctx, steps...))
}

// await calls a function in the page until it returns something that passes the check.
func await[T any](p *page, check func(T) error, function string, args ...any) (result T) {
	p.t.Helper()
	list, err := json.Marshal(append([]any{}, args...))
	must(p.t, err)
	call := chromedp.Evaluate[T](fmt.Sprintf("(async () => await (%s)(...%s) ?? true)()", function, list), chromedp.EvalAwaitPromise)
	ctx, cancel := context.WithTimeout(p.ctx, waitTimeout)
	defer cancel()
	err = testbed.PollUntilOK(ctx, func() (err error) {
		if result, err = chromedp.Run(ctx, call); err != nil || check == nil {
			return err
		}
		return check(result)
	})
	if err != nil {
		text, _ := chromedp.Run(p.ctx, chromedp.Evaluate[string]("user.text()"))
		p.t.Fatalf("%.200s %.200s: %.3000v\nthe page says: %.3000s", function, list, err, text)
	}
	return result
}

// call calls a function in the page until it does not throw.
func (p *page) call(function string, args ...any) {
	p.t.Helper()
	await[any](p, nil, function, args...)
}

// awaitEqual calls a JavaScript function in the page until it returns want.
func awaitEqual[T any](p *page, want T, function string, args ...any) {
	p.t.Helper()
	await(p, func(got T) error {
		if diff := cmp.Diff(want, got); diff != "" {
			return fmt.Errorf("-want +got:\n%s", diff)
		}
		return nil
	}, function, args...)
}

func (p *page) load(url string) { p.t.Helper(); p.do(chromedp.Navigate(url)) }

// open navigates to a screen by changing the URL's fragment, as a link would.
func (p *page) open(screen string) {
	p.t.Helper()
	p.call("(screen) => { location.hash = `#/${screen}`; return user.drawn(); }", screen)
}

func (p *page) click(name string)           { p.t.Helper(); p.call("user.click", name) }
func (p *page) clickInRow(row, name string) { p.t.Helper(); p.call("user.click", name, row) }
func (p *page) set(name, value string)      { p.t.Helper(); p.call("user.set", name, value) }

func (p *page) press(keys ...string) {
	p.t.Helper()
	for _, key := range keys {
		p.do(chromedp.KeyEvent(key))
		p.call("user.drawn")
	}
}

// fill replaces the text of the named field by typing into it.
func (p *page) fill(name, text string) {
	p.t.Helper()
	p.call("user.enter", name)
	command(p, input.InsertText, input.InsertTextParams{Text: text})
	p.call("user.drawn")
}

func (p *page) sees(text string) {
	p.t.Helper()
	awaitEqual(p, true, "(text) => user.text().includes(text)", text)
}

// shows waits until the elements that match the selector have exactly these texts.
// With no texts, it waits until no element matches.
func (p *page) shows(selector string, texts ...string) {
	p.t.Helper()
	awaitEqual(p, append([]string{}, texts...), "user.texts", selector)
}

// lists waits until the listed records have these values.
func (p *page) lists(values ...string) { p.t.Helper(); p.shows("td.value", values...) }

func (p *page) signIn(secret string) {
	p.t.Helper()
	p.fill("Token", secret)
	p.click("Sign in")
	p.sees("Overview")
}

// copied returns what a button puts on the clipboard.
func (p *page) copied(button string) string {
	p.t.Helper()
	p.allowClipboard()
	p.call(`() => navigator.clipboard.writeText("")`)
	p.click(button)
	return p.clipboard()
}

func (p *page) allowClipboard() {
	for _, name := range []string{"clipboard-read", "clipboard-write"} {
		_, err := chromedp.CallBrowser(p.ctx, browser.SetPermission, browser.SetPermissionParams{Permission: &browser.PermissionDescriptor{Name: name}, Setting: browser.PermissionSettingGranted})
		must(p.t, err)
	}
}

func (p *page) clipboard() string {
	p.t.Helper()
	return await[string](p, nil, `async () => await navigator.clipboard.readText() || Promise.reject(new Error("nothing was copied"))`)
}

// tabTo presses the tab key until the control has the focus.
func (p *page) tabTo(name string) {
	p.t.Helper()
	await(p, func(focused string) error {
		if focused == name {
			return nil
		}
		p.do(chromedp.KeyEvent(kb.Tab))
		return fmt.Errorf("the focus is on %.80q, not on %q", focused, name)
	}, "user.focused")
}

// until waits until a Go condition holds. The condition need not involve the page.
func (p *page) until(holds func() bool) {
	p.t.Helper()
	await(p, func(any) error {
		if !holds() {
			return errors.New("the condition does not hold")
		}
		return nil
	}, "user.drawn")
}
