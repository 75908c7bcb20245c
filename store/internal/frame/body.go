package frame

// Body is the bytes between header and trailer.
func (f Frame) Body() []byte { return f[HeaderBytes : len(f)-TrailerBytes] }

// Records is the part of the body that holds the records.
func (f Frame) Records() []byte {
	if f.HasSources() {
		return f[HeaderBytes:f.sectionStart()]
	}
	return f.Body()
}

// SourceSection is the part of the body that lists the records' sources. The batch must have one.
func (f Frame) SourceSection() []byte { return f[f.sectionStart():f.sectionEnd()] }

func (f Frame) sectionEnd() int64   { return int64(len(f) - TrailerBytes - SectionLengthBytes) }
func (f Frame) sectionStart() int64 { return f.sectionEnd() - int64(le.Uint32(f[f.sectionEnd():])) }

// sectionFits reports whether the source section, if the batch has one, lies within the body.
func (f Frame) sectionFits() bool {
	return !f.HasSources() || len(f) >= MinBytes+SectionLengthBytes && f.sectionStart() >= HeaderBytes
}
