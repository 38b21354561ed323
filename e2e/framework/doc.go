// Package framework holds what the end-to-end tests share: namespaces, instances, client pods, faults and assertions.
// The tests import it as fw.
//
// A test starts with [NewNamespace] or [NewInstance]. It writes a spec as YAML fragments, which are merged, and runs
// Valkey commands through a [Client] pod. A [Ledger] writes throughout a fault or a change, and then checks that no
// write was lost.
//
// Names say how a helper reports:
//
//   - A check returns an error, and "passes" if that is nil. Combine checks with errors.Join, and give them to
//     [Require], [Eventually] or [Consistently].
//   - Await… polls until something is true, and fails the test after [Patience].
//   - Expect… and Verify fail the test themselves.
//
// A helper that disturbs a node or the operator undoes that when the test ends. Such a test must not be parallel.
package framework
