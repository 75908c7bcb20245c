package replica

// wakeSignal wakes the one goroutine that receives from it. Raising it never blocks, and several
// raises before a receive wake the goroutine once.
type wakeSignal chan struct{}

func newSignal() wakeSignal { return make(wakeSignal, 1) }

func (s wakeSignal) raise() {
	select {
	case s <- struct{}{}:
	default:
	}
}
