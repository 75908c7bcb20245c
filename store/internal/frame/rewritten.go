package frame

// Place is the position of a rewritten batch in its log. The batch covers the offsets [Base, Next), which
// were appended in one leader epoch between two times.
type Place struct {
	Base, Next              int64
	Epoch                   int32
	FirstAppend, LastAppend int64
}

// MaxOffsets is the most offsets that one batch can cover.
const MaxOffsets = 1 << 32

// SetRewritten turns a result of Wrap into a rewritten batch.
func (f Frame) SetRewritten(p Place) {
	f[flagsAt] |= flagRewritten
	le.PutUint32(f[lastDeltaAt:], uint32(p.Next-p.Base-1))
	le.PutUint64(f[fingerprintAt:], uint64(p.FirstAppend))
	f.SetLeaderFields(p.Base, p.Epoch, p.LastAppend)
}

// IsRewritten reports whether the batch was built from other batches. Its records then have append times
// of their own, and any of its offsets may lack a record.
func (f Frame) IsRewritten() bool { return f[flagsAt]&flagRewritten != 0 }

// FirstAppendTime is when the batch's first offset was appended, or earlier. A batch that has a key was
// never joined with another, so the others store this time in place of the fingerprint.
func (f Frame) FirstAppendTime() int64 {
	if f.IsRewritten() && !f.HasKey() {
		return int64(le.Uint64(f[fingerprintAt:]))
	}
	return f.AppendTime()
}
