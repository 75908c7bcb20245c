package replica

// signal wakes the one goroutine that receives from it. Raising it never blocks, and several
// raises before a receive wake the goroutine once.
type signal chan struct{}

func newSignal() signal { return make(signal, 1) }

func (s signal) raise() {
	select {
	case s <- struct{}{}:
	default:
	}
}
