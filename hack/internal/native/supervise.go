//go:build linux

package native

import (
	"context"
	"log"
	"os/exec"
	"time"
)

const restartDelay = time.Second

// supervise keeps a program running in the background until ctx ends, as a service manager would.
func supervise(ctx context.Context, m machine, program string, args ...string) {
	go func() {
		for {
			err := runLogged(ctx, m, program, args)
			log.Printf("%s ended: %v", program, err)
			select {
			case <-ctx.Done():
				return
			case <-time.After(restartDelay):
			}
		}
	}()
}

func runLogged(ctx context.Context, m machine, program string, args []string) error {
	output, err := openLog(m, program)
	if err != nil {
		return err
	}
	defer output.Close()
	cmd := exec.CommandContext(ctx, program, args...)
	cmd.Stdout, cmd.Stderr = output, output
	return cmd.Run()
}
