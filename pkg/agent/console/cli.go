package console

import (
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"strconv"
	"syscall"

	"golang.org/x/term"

	"valkeeper.dev/valkeeper/pkg/agent/console/wire"
	"valkeeper.dev/valkeeper/pkg/agent/pod"
	"valkeeper.dev/valkeeper/pkg/protocol"
)

const client = "valkey-cli"

// cli runs valkey-cli against the pod's own server, with the login that arrives on standard input.
func cli(here pod.Pod, bundle *protocol.Bundle) (code int, err error) {
	program, err := exec.LookPath(client)
	if err != nil {
		return 0, fmt.Errorf("the image has no %s: set spec.image to one that has", client)
	}
	onTerminal := term.IsTerminal(int(os.Stdin.Fd()))
	login, err := askLogin(onTerminal)
	if err != nil {
		return 0, fmt.Errorf("reading the login from kubectl valkey cli: %w", err)
	}
	cmd := clientCommand(program, here, bundle, login)
	if onTerminal {
		return 0, syscall.Exec(cmd.Path, cmd.Args, cmd.Env)
	}
	cmd.Stdout, cmd.Stderr = os.Stdout, os.Stderr
	return supervise(cmd, os.Stdin)
}

func askLogin(onTerminal bool) (wire.Login, error) {
	if onTerminal {
		before, err := term.MakeRaw(int(os.Stdin.Fd()))
		if err != nil {
			return wire.Login{}, err
		}
		defer func() { _ = term.Restore(int(os.Stdin.Fd()), before) }()
	}
	if _, err := os.Stdout.WriteString(wire.Prompt); err != nil {
		return wire.Login{}, err
	}
	return wire.ReadLogin(os.Stdin)
}

// clientCommand puts the caller's arguments last, so that they may be options as well as a command.
func clientCommand(program string, here pod.Pod, bundle *protocol.Bundle, login wire.Login) *exec.Cmd {
	port := bundle.TLS.Ports().Main()
	if _, isSentinel := protocol.Find(bundle.Sentinels, here.Name); isSentinel {
		port = bundle.TLS.Ports().OfSentinels().Main()
	}
	// -e turns an error reply into an exit code.
	args := []string{"-h", loopback, "-p", strconv.Itoa(port), "-e", "--user", login.Username}
	if bundle.Authority == protocol.ByCluster {
		args = append(args, "-c")
	}
	if files := here.TLSOptions(bundle.TLS); files != nil {
		// The members' certificate is also one for clients, so it passes requireClientCert.
		args = append(args, "--tls", "--cacert", files["tls-ca-cert-file"], "--cert", files["tls-cert-file"], "--key", files["tls-key-file"])
	}
	for _, arg := range login.Args {
		args = append(args, string(arg))
	}
	cmd := exec.Command(program, args...)
	cmd.Env = os.Environ()
	for _, prefix := range []string{"REDISCLI_", "VALKEYCLI_"} { // Which of the two is read depends on the release.
		cmd.Env = append(cmd.Env, prefix+"AUTH="+string(login.Password), prefix+"HISTFILE="+os.DevNull)
	}
	cmd.Env = cmd.Environ() // Without duplicates.
	return cmd
}

// supervise ends the client when its caller has gone. A container runtime would leave a SUBSCRIBE or a BLPOP running
// for as long as the pod does.
func supervise(cmd *exec.Cmd, caller io.Reader) (code int, err error) {
	input, err := cmd.StdinPipe()
	if err != nil {
		return 0, err
	}
	if err := cmd.Start(); err != nil {
		return 0, err
	}
	go func() {
		// A client that has closed its input may still have something to say.
		if err := wire.ReadInput(caller, input); err == nil || errors.Is(err, syscall.EPIPE) {
			_ = input.Close()
			_, _ = io.Copy(io.Discard, caller)
		}
		_ = cmd.Process.Kill() // It fails only if the client has ended already.
	}()
	err = cmd.Wait()
	if exit, ended := errors.AsType[*exec.ExitError](err); ended && exit.Exited() {
		return exit.ExitCode(), nil
	}
	return 0, err
}
