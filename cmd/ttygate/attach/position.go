package attach

// A position is how much of a transcript has been shown. It tells news from what a new epoch replays.
//
// An input, a result or a message is committed before it is sent, with all that came before it. So a crash
// leaves the same frames under the same seq up to the last of those, and for a while behind it.
type position struct {
	seq       uint64 // the latest frame
	committed uint64 // the latest of those three kinds
	repeatTo  uint64 // frames up to here have been shown in an earlier epoch
	falseGap  bool   // the next frame is a gap, though nothing was missed
}

// resume takes in a hello. epoch is the last one's, if there was one.
func (p *position) resume(hello *frame, epoch string) {
	before := max(hello.From, 1) - 1
	p.falseGap = false
	switch {
	case epoch == "" || hello.Seq < p.committed: // the first, or the conversation was deleted or restored meanwhile
		p.falseGap = epoch == ""
		p.committed, p.repeatTo = before, 0
	case hello.Epoch != epoch:
		p.repeatTo = max(p.repeatTo, p.seq)
		p.falseGap = before <= p.committed
	}
	p.seq = before
}

// advanceTo takes in any other frame, and reports whether it is news.
func (p *position) advanceTo(f *frame) (news bool) {
	falseGap := p.falseGap && f.Type == "gap"
	if p.falseGap = false; f.Seq == 0 {
		return !falseGap
	}
	if p.seq = f.Seq; f.Seq > p.committed && (f.Type == "input" || f.Type == "result" || f.Type == "message") {
		p.committed, p.repeatTo = f.Seq, 0
	}
	return f.Seq > p.repeatTo
}
