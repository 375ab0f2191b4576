// Package attach is the terminal client: a prompt with streaming output on a
// terminal, and one turn for each line from a pipe.
package attach

import (
	"bufio"
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"os/signal"
	"strings"
	"syscall"

	"golang.org/x/term"
)

// Config is what the environment says about the gateway.
type Config struct {
	Token      string   // a token or a ticket; may be empty
	DefaultURL string   // the socket of a gateway on this machine
	LocalCAs   []string // PEM files to trust besides the system's roots, if they exist
}

const usage = `Usage: ttygate attach [flags] [URL]

Talks to the agent behind a gateway, with the token or ticket in TTY_TOKEN.
URL is host:port, an https:// or wss:// address, or the console's link.
The default is %s.

  -conversation ID   join this conversation instead of starting a new one
  -list              list the conversations, latest first
  -watch             follow the conversation, and send nothing
  -model NAME        use this model for each turn
  -effort LEVEL      and this effort, such as low or high
  -file FILE         send a document with the first turn; up to 10
  -image FILE        send a png, jpeg, gif or webp with the first turn; up to 4
  -ca FILE           also trust the certificates in this PEM file

On a terminal, Enter sends, or steers a running turn. Ctrl-C cancels the turn
and Ctrl-D leaves. From a pipe, each line is a turn, only the replies go to
standard output, and the exit status is 1 if a turn fails.
`

// Run attaches to a conversation until the user leaves, the input ends or ctx
// is done. args are those after "attach". It handles SIGINT itself.
func Run(ctx context.Context, args []string, cfg Config) error {
	opts, err := parseArgs(args)
	if errors.Is(err, flag.ErrHelp) {
		_, err = fmt.Fprintf(os.Stdout, usage, cfg.DefaultURL)
		return err
	}
	if err != nil {
		return fmt.Errorf("%w; see ttygate attach -h", err)
	}
	to, err := newTarget(opts, cfg)
	if err != nil {
		return err
	}
	if opts.list {
		if opts.conversation+opts.model+opts.effort != "" || opts.watch || opts.files != nil || opts.images != nil {
			return errors.New("-list takes no other flag but -ca")
		}
		return list(ctx, to, os.Stdout, isTerminal(os.Stdout))
	}
	first := request{Model: strings.TrimSpace(opts.model), Effort: strings.ToLower(strings.TrimSpace(opts.effort))}
	if first.Images, err = loadImages(opts.images); err != nil {
		return err
	}
	if first.Files, err = loadFiles(opts.files); err != nil {
		return err
	}
	if opts.watch && (first.attached() > 0 || first.Model+first.Effort != "") {
		return errors.New("-watch sends nothing, so it takes no -model, -effort, -file or -image")
	}
	gateway := &link{to: to, watch: opts.watch}

	ctx, stop := signal.NotifyContext(ctx, syscall.SIGTERM, syscall.SIGHUP)
	defer stop()
	interrupts := make(chan os.Signal, 1)
	signal.Notify(interrupts, os.Interrupt)
	defer signal.Stop(interrupts)

	if isTerminal(os.Stdin) && isTerminal(os.Stdout) && os.Getenv("TERM") != "dumb" {
		return runInteractive(ctx, gateway, first, interrupts)
	}
	return runPipe(ctx, gateway, first, interrupts)
}

func isTerminal(f *os.File) bool { return term.IsTerminal(int(f.Fd())) }

// scan delivers a scanner's tokens, and closes the channel after the last.
// Nobody waits for its goroutine, because a read of standard input cannot be
// interrupted: it ends with the process.
func scan(scanner *bufio.Scanner) <-chan string {
	tokens := make(chan string, 1)
	go func() {
		defer close(tokens)
		for scanner.Scan() {
			tokens <- scanner.Text()
		}
	}()
	return tokens
}

type options struct {
	url, conversation, ca string
	model, effort         string
	images, files         []string
	watch, list           bool
}

// parseArgs takes flags on either side of the URL.
func parseArgs(args []string) (options, error) {
	var opts options
	flags := flag.NewFlagSet("attach", flag.ContinueOnError)
	flags.SetOutput(io.Discard)
	flags.StringVar(&opts.conversation, "conversation", "", "")
	flags.StringVar(&opts.ca, "ca", "", "")
	flags.StringVar(&opts.model, "model", "", "")
	flags.StringVar(&opts.effort, "effort", "", "")
	flags.BoolVar(&opts.watch, "watch", false, "")
	flags.BoolVar(&opts.list, "list", false, "")
	flags.Func("file", "", func(path string) error {
		opts.files = append(opts.files, path)
		return nil
	})
	flags.Func("image", "", func(path string) error {
		opts.images = append(opts.images, path)
		return nil
	})
	if err := flags.Parse(args); err != nil || flags.NArg() == 0 {
		return opts, err
	}
	opts.url = flags.Arg(0)
	if err := flags.Parse(flags.Args()[1:]); err != nil {
		return opts, err
	}
	if flags.NArg() > 0 {
		return opts, errors.New("attach takes one URL at most, and reads what to say from standard input")
	}
	return opts, nil
}
