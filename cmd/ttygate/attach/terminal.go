package attach

import (
	"bufio"
	"context"
	"fmt"
	"os"
	"os/signal"
	"syscall"
	"time"

	"golang.org/x/term"
)

const (
	pasteModeOn  = "\x1b[?2004h"
	pasteModeOff = "\x1b[?2004l"
	clearScreen  = "\x1b[H\x1b[2J"
	historyTurns = 10
	frameTime    = time.Second / 60
)

// runInteractive owns the terminal, and feeds a chat with keys, frames and time.
func runInteractive(ctx context.Context, gateway *link, first request, interrupts <-chan os.Signal) error {
	gateway.history = historyTurns
	to := gateway.to // the link changes its own
	defer gateway.start(ctx)()
	display := &screen{out: os.Stdout, monochrome: os.Getenv("NO_COLOR") != ""}
	resize := func() {
		width, height, _ := term.GetSize(int(os.Stdout.Fd())) // zero if unknown
		display.resize(width, height)
	}
	resize()
	c := newChat(to, first, display)
	c.watching = gateway.watch

	// The terminal is left as it is until there is someone to talk to.
	select {
	case e := <-gateway.events:
		if err := c.handle(&e); err != nil {
			return err
		}
	case <-interrupts:
		return errInterrupted
	case <-ctx.Done():
		return errInterrupted
	}
	restore, err := makeRaw()
	if err != nil {
		return err
	}
	defer restore()
	defer func() {
		c.hangUp(gateway.events)
		c.leave(err)
	}()

	resized := make(chan os.Signal, 1)
	signal.Notify(resized, syscall.SIGWINCH)
	defer signal.Stop(resized)
	scanner := bufio.NewScanner(os.Stdin)
	scanner.Split(splitKeys)
	keys := scan(scanner)
	ticks := time.NewTicker(time.Second)
	defer ticks.Stop()

	// Drawing waits for its timer, so that a flood of frames or keys shares each draw.
	redraw, due := time.NewTimer(0), true
	var drawn time.Time
	for !c.done && err == nil {
		select {
		case <-redraw.C:
			err, drawn, due = c.draw(), time.Now(), false
			continue
		case e := <-gateway.events:
			err = c.handle(&e)
		case key, ok := <-keys:
			switch {
			case !ok:
				return scanner.Err()
			case c.editor.pasted(key):
			case key == ctrlZ:
				err = suspend(display, restore)
				resize()
			case key == ctrlL:
				fmt.Print(clearScreen)
				display.forget()
			default:
				c.press(key)
			}
		case <-resized:
			resize()
		case <-interrupts:
			c.press(ctrlC)
		case <-ticks.C:
			if c.tick(); !c.busy() && display.fresh.Len() == 0 {
				continue
			}
		case <-ctx.Done():
			return nil
		}
		c.advance()
		if !due {
			due = true
			redraw.Reset(frameTime - time.Since(drawn))
		}
	}
	return err
}

// suspend stops the process as Ctrl-Z does on a terminal that is not raw.
func suspend(display *screen, restore func()) error {
	display.endLine()
	if err := display.draw("", nil); err != nil {
		return err
	}
	restore()
	continued := make(chan os.Signal, 1)
	signal.Notify(continued, syscall.SIGCONT)
	defer signal.Stop(continued)
	if err := syscall.Kill(0, syscall.SIGTSTP); err != nil {
		return err
	}
	select {
	case <-continued:
	case <-time.After(time.Second): // without job control, the signal does nothing
	}
	_, err := makeRaw()
	return err
}

func makeRaw() (restore func(), err error) {
	fd := int(os.Stdin.Fd())
	cooked, err := term.MakeRaw(fd)
	if err != nil {
		return nil, fmt.Errorf("set up the terminal: %w", err)
	}
	fmt.Print(pasteModeOn)
	return func() {
		fmt.Print(pasteModeOff)
		_ = term.Restore(fd, cooked) // fails only if the terminal has gone
	}, nil
}
