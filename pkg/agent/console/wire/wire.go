// Package wire is what the kubectl plugin and the agent's console say to each other over pods/exec. A plugin meets
// agents of other releases, so fields are only ever added.
package wire

import (
	"encoding/binary"
	"encoding/json"
	"errors"
	"io"

	"valkeeper.dev/valkeeper/pkg/protocol"
)

// Agent is where a member pod has the agent's program.
const Agent = "/opt/valkeeper/bin/valkeeper-agent"

// The console's commands.
const (
	// CommandReport prints the pod's own protocol.Report.
	CommandReport = "report"
	// CommandSurvey prints a Sighting of each member and Sentinel of the pod's instance.
	CommandSurvey = "survey"
	// CommandCLI prints Prompt, reads a Login and runs valkey-cli.
	CommandCLI = "cli"
)

// Sighting is one member as another finds it.
type Sighting struct {
	Member string `json:"member"`
	Zone   string `json:"zone,omitempty"`
	// Report is nil if the member's agent does not answer. It leaves out a cluster's peers.
	Report *protocol.Report `json:"report,omitempty"`
	// Plain are its connections without TLS. It is nil unless the member serves both kinds, and has said.
	Plain *Connections `json:"plain,omitempty"`
}

// Connections counts those of one pod.
type Connections struct {
	ByIP map[string]int `json:"byIP,omitempty"`
}

// Prompt says that a Login sent now is not echoed.
const Prompt = "valkeeper-login\n"

// Login is how to run valkey-cli. It travels on standard input, because the arguments of an exec are in its URL, and
// so in audit logs. Bytes, unlike strings, pass through JSON unharmed.
type Login struct {
	Username string   `json:"username"`
	Password []byte   `json:"password"`
	Args     [][]byte `json:"args,omitempty"`
}

// Write sends the login as one line.
func (l Login) Write(w io.Writer) error { return json.NewEncoder(w).Encode(l) }

// ReadLogin reads no further than the login's end, since what follows is for valkey-cli.
func ReadLogin(r io.Reader) (Login, error) {
	var line []byte
	for next := make([]byte, 1); next[0] != '\n'; line = append(line, next[0]) {
		if _, err := io.ReadFull(r, next); err != nil {
			return Login{}, err
		}
	}
	var login Login
	if json.Unmarshal(line, &login) != nil {
		return Login{}, errors.New("that is not a login") // The decoder's words could quote a password.
	}
	return login, nil
}

// WriteInput sends valkey-cli's input where there is no terminal: in chunks that start with their length, and an empty
// one for the end. The stream itself stays open, so that its closing can mean that the caller has gone.
func WriteInput(w io.Writer, input io.Reader) error {
	const header = 4
	for chunk := make([]byte, header+32<<10); ; {
		n, err := input.Read(chunk[header:])
		if n > 0 {
			binary.BigEndian.PutUint32(chunk, uint32(n))
			if _, err := w.Write(chunk[:header+n]); err != nil {
				return err
			}
		}
		if errors.Is(err, io.EOF) {
			_, err = w.Write(make([]byte, header))
			return err
		} else if err != nil {
			return err
		}
	}
}

// ReadInput copies what WriteInput sent, and fails if the stream ends before the input has.
func ReadInput(r io.Reader, input io.Writer) error {
	for {
		var length uint32
		if err := binary.Read(r, binary.BigEndian, &length); err != nil || length == 0 {
			return err
		}
		if _, err := io.CopyN(input, r, int64(length)); err != nil {
			return err
		}
	}
}
