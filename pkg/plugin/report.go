package plugin

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"time"

	"github.com/spf13/cobra"

	"valkeeper.dev/valkeeper/pkg/plugin/support"
	"valkeeper.dev/valkeeper/pkg/plugin/terminal"
	"valkeeper.dev/valkeeper/pkg/plugin/view"
)

const standardOutput = "-"

func (a *app) report() *cobra.Command {
	var file string
	var o support.Options
	cmd := &cobra.Command{
		Use:   "report NAME",
		Short: "Write a support bundle with no secret in it",
		Long: `Write an instance's resources, pods, Events, logs and agents' reports to a .tar.gz file.

No Secret's data goes in. Environment values, arguments, annotations and options that could hold a secret are masked,
and all text is searched for the instance's passwords and keys. Names, addresses and ACL rules stay.`,
		Example: `  kubectl valkey report cache
  kubectl valkey report cache --file - | tar -tz`,
		Args: atMost(1), ValidArgsFunction: a.completeInstance,
		RunE: func(cmd *cobra.Command, args []string) error {
			if _, isTerminal := terminal.Writing(a.Out); isTerminal && file == standardOutput {
				return misuse(cmd, "an archive is not for a terminal: redirect the output, or name a --file")
			}
			if o.Tail < 0 {
				return misuse(cmd, "--tail cannot be negative: give a number of lines, or 0 for no logs")
			}
			t, err := a.open(cmd, args)
			if err != nil {
				return err
			}
			bundle := support.Gather(cmd.Context(), t.Cluster, t.valkey, o)
			if err := cmd.Context().Err(); err != nil {
				return err
			}
			return a.save(bundle, t.Namespace+"-"+t.valkey.Name+time.Now().UTC().Format("-20060102-150405"), file)
		},
	}
	cmd.Flags().StringVarP(&file, "file", "f", "", "The file to write, or - for standard output (default: named after the instance and the time)")
	cmd.Flags().Int64Var(&o.Tail, "tail", 5000, "The lines to take from the end of each log; 0 leaves logs out")
	cmd.Flags().BoolVar(&o.UncheckedLogs, "unchecked-logs", false, "Take logs even without the right to read the Secrets that they are searched for")
	return cmd
}

func (a *app) save(bundle *support.Bundle, folder, file string) error {
	for _, gap := range bundle.Gaps() {
		fmt.Fprintln(a.ErrOut, "left out:", view.Printable(gap))
	}
	var archive bytes.Buffer
	count, err := bundle.Write(&archive, folder)
	if err != nil {
		return err
	}
	switch file {
	case standardOutput:
		_, err := archive.WriteTo(a.Out)
		return err
	case "":
		file = folder + ".tar.gz"
	}
	out, err := os.OpenFile(file, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if errors.Is(err, fs.ErrExist) {
		return fmt.Errorf("%s exists: remove it, or name another --file", file)
	} else if err != nil {
		return fmt.Errorf("%w: name another --file", err)
	}
	size, err := archive.WriteTo(out)
	if err := errors.Join(err, out.Close()); err != nil {
		return errors.Join(err, os.Remove(file))
	}
	fmt.Fprintf(a.Out, "wrote %s (%d files, %s)\n", file, count, view.Bytes(size))
	return nil
}
