package member

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"time"

	"valkeeper.dev/valkeeper/pkg/protocol"
	"valkeeper.dev/valkeeper/pkg/valkey"
)

// trial starts a throwaway server with the given settings and reads options from it. If the server will not start, the
// error is a *valkey.ReplyError in its words.
func (a *agent) trial(ctx context.Context, options map[string]string, modules [][]string, read []string) (map[string]string, error) {
	dir, err := os.MkdirTemp(a.RunDir, "trial")
	if err != nil {
		return nil, err
	}
	defer func() { _ = os.RemoveAll(dir) }() // What is left goes with the pod.

	socket, path := filepath.Join(dir, "sock"), filepath.Join(dir, "conf")
	var file valkey.ConfFile
	file.AddOptions(options)
	file.AddOptions(map[string]string{"port": "0", "dir": dir, "unixsocket": socket})
	for _, module := range modules {
		file.Add(append([]string{"loadmodule"}, module...)...)
	}
	if err := os.WriteFile(path, file.Bytes(), 0o600); err != nil {
		return nil, err
	}
	process, err := a.Start(io.Discard, path)
	if err != nil {
		return nil, err
	}
	defer process.Kill()

	conn := valkey.Connect(valkey.Target{Network: "unix", Address: socket})
	defer conn.Close()
	for {
		select {
		case <-ctx.Done():
			return nil, ctx.Err()
		case <-process.Done:
			if !process.GaveUp() {
				return nil, fmt.Errorf("the trial server ended: %s", process.Outcome())
			}
			return nil, &valkey.ReplyError{Text: cmp.Or(valkey.Complaint(process.Output()), process.Outcome())}
		case <-time.After(bootPoll):
		}
		if values, err := conn.Options(ctx, append(read, "port")...); err == nil {
			return values, nil
		}
	}
}

// check answers what the server would say to settings and rules.
func (a *agent) check(ctx context.Context, check protocol.Check) (protocol.CheckResult, error) {
	var verdict protocol.CheckResult
	if check.Settings != nil {
		_, err := a.trial(ctx, check.Settings.Options, check.Settings.Modules, nil)
		if reply, refused := errors.AsType[*valkey.ReplyError](err); refused {
			verdict.Settings = reply.Text
		} else if err != nil {
			return verdict, err
		}
	}
	if len(check.Rules) == 0 {
		return verdict, nil
	}

	a.acting.Lock()
	defer a.acting.Unlock()
	admin, err := a.server.AdminCommands(ctx)
	if err != nil {
		return verdict, err
	}
	verdict.Rules = map[string]string{}
	for _, account := range check.Rules {
		objection, err := a.server.CheckRules(ctx, account.Rules)
		if err != nil {
			return verdict, err
		}
		for _, command := range account.Named {
			if admin[strings.ToLower(command)] {
				objection = fmt.Sprintf("'+%s' is an administrative command: remove it, or set admin: true", command)
			}
		}
		if objection != "" {
			verdict.Rules[account.Account] = objection
		}
	}
	return verdict, nil
}
