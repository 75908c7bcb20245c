package webtest

import (
	"syscall"
	"testing"

	"github.com/chromedp/chromedp"

	"github.com/millrace-mq/millrace/handlers/access"
)

func TestTokensSeeAndDoWhatTheirGrantsAllow(t *testing.T) {
	s := newSite(t)
	s.createTopic("orders", 3, 3)
	s.createTopic("payments", 1, 3)
	s.produce("orders", numbered(0, 1)...)
	p := newPage(t)
	p.load(s.Broker(2).URL + "/#/topics")
	p.signIn(s.secrets["read:ord*"])
	p.shows("td .name", "orders")
	awaitEqual(p, "Needs an admin grant", "user.disabledReason", "Create topic")
	p.click("orders")
	p.lists(valueOf(0))
	awaitEqual(p, "Needs the grant write:orders", "user.disabledReason", "Produce")
	p.click("Open record 0 of partition 0")
	awaitEqual(p, "Needs a write grant", "user.disabledReason", "Produce again")
	p.click("brokers")
	awaitEqual(p, "Needs the grant admin:*", "user.disabledReason", "Rebalance")
	p.click("Sign out")
	p.do(chromedp.Reload())

	p.signIn(s.secrets["write:orders"])
	p.click("overview")
	p.sees("Topics 1 3 partitions")
	p.open("topics/orders/records")
	p.sees("This token may not read the topic")
	p.click("Produce")
	p.fill("Value", "1")
	p.click("Produce")
	p.sees("Records 2")

	p.expect("status of 401")
	must(t, access.Revoke(t.Context(), s.tokens, "write"))
	must(t, s.Broker(2).Signal(syscall.SIGHUP))
	p.sees("Sign in to Millrace")
	p.sees("This broker does not know the token")
	awaitEqual(p, 0, "() => sessionStorage.length + localStorage.length")
	p.fill("Token", "“pasted”")
	p.click("Sign in")
	p.sees("A token has only ASCII")
	p.fill("Token", "mistyped")
	p.click("Sign in")
	p.sees("This broker does not know the token")
	p.signIn(s.secrets["admin:*"])
	p.lists("1", valueOf(0))
}
