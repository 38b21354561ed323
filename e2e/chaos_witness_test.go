//go:build sweep

package e2e

import (
	"cmp"
	"fmt"
	"net"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/util/rand"

	fw "valkeeper.dev/valkeeper/e2e/framework"
	"valkeeper.dev/valkeeper/e2e/internal/audit"
	"valkeeper.dev/valkeeper/e2e/internal/wire"
	"valkeeper.dev/valkeeper/pkg/apis/valkeeper/v1alpha1"
)

// startJournalClient gives the node's client a volume for journals. It has to come before the client's first use.
func startJournalClient(t testing.TB, ns *fw.Namespace, node string) {
	t.Helper()
	c := &fw.Client{Namespace: ns.Name, Pod: "client-" + node}
	fw.Require(t, ns.Create(t, fw.Pods, c.Pod, fmt.Sprintf(`{nodeName: %s, terminationGracePeriodSeconds: 1,
volumes: [{name: journals, emptyDir: {}}],
containers: [{name: client, image: "valkeeper.dev/e2e-client:dev", imagePullPolicy: IfNotPresent, command: [/client],
  volumeMounts: [{name: journals, mountPath: %s}], securityContext: %s}]}`, node, wire.JournalDir, fw.RestrictedContainer)))
	ns.Clients[c.Pod] = c
	awaitAnswer(t, c)
}

// awaitAnswer gives each call a short time. Just after a power cut the pod's status still has its old IP, where a call
// would hang for a minute.
func awaitAnswer(t testing.TB, c *fw.Client) {
	t.Helper()
	fw.Eventually(t, c.Pod+" to answer", func() error {
		_, err := fw.Kube.CoreV1().RESTClient().Post().Namespace(c.Namespace).Resource("pods").Name(fmt.Sprintf("%s:%d", c.Pod, wire.Port)).
			SubResource("proxy").Suffix(wire.PathPing).Body([]byte("{}")).Timeout(2 * time.Second).DoRaw(ctx)
		return err
	})
}

// journal is a writer in a client pod.
type journal struct {
	client *fw.Client
	spec   wire.Journal
	// member is the pod that it writes to or, through the client Service, an unknown one of the shard.
	member string
	direct bool
}

// witness is the writers of one instance: for each member one on its own node, which is on its side of any cut, and
// for each shard one through the client Service.
type witness struct {
	*fw.Instance
	members  []string
	journals []journal
	names    map[string]string // by run_id
}

func startWitness(t *testing.T, in *fw.Instance, serviceNode string) *witness {
	t.Helper()
	in.AwaitWhole(t)
	w := &witness{Instance: in, names: map[string]string{}}
	w.learnNames(t)
	service, members, tags := in.Service(t, in.DefaultLogin(t)), in.Get(t).Status.Members, map[int32]string{}
	start := func(node string, target wire.Target, shard int32, j journal) {
		j.client, j.spec = in.NS.ClientOn(t, node), wire.Journal{ID: rand.String(8), Tag: tags[shard], Target: target}
		fw.Require(t, j.client.Order(wire.PathJournalStart, j.spec))
		w.journals = append(w.journals, j)
	}
	for _, member := range members {
		if member.Role == v1alpha1.RolePrimary {
			tags[member.Shard] = w.tagIn(t, service, member.Slots)
			start(serviceNode, service, member.Shard, journal{member: audit.Unknown(member.Pod)})
		}
	}
	for _, member := range members {
		// A member's own Service follows it to a new pod, and still leads to it on a node that is cut off.
		target := service
		target.Mode, target.Address = wire.Plain, net.JoinHostPort(in.NS.ServiceIP(t, member.Pod), fw.ServerPort)
		start(member.Node, target, member.Shard, journal{member: member.Pod, direct: true})
		w.members = append(w.members, member.Pod)
	}
	return w
}

// tagIn is like keyTag but needs no primary to stay one, since a cluster may be spreading them at this moment.
func (w *witness) tagIn(t *testing.T, service wire.Target, ranges string) string {
	t.Helper()
	if service.Mode != wire.Cluster {
		return ""
	}
	for i := range 100 {
		tag := fmt.Sprintf("{%d}", i)
		slot := fw.Must(strconv.Atoi(fw.Must(w.NS.Client(t).Do(service, "CLUSTER", "KEYSLOT", tag))(t)[0]))(t)
		for span := range strings.FieldsFuncSeq(ranges, func(r rune) bool { return r == ',' || r == ' ' }) {
			var first, last int
			if _, err := fmt.Sscanf(span, "%d-%d", &first, &last); err == nil && first <= slot && slot <= last {
				return tag
			}
		}
	}
	t.Fatalf("none of 100 keys is in the slots %q", ranges)
	return ""
}

func (w *witness) learnNames(t *testing.T) {
	t.Helper()
	for _, member := range w.Get(t).Status.Members {
		w.names[fw.Must(w.Info(t, member.Pod, "run_id"))(t)] = member.Pod
	}
}

// testify stops the writers, and looks for every write that was acknowledged.
func (w *witness) testify(t *testing.T) (writes []audit.Write) {
	t.Helper()
	acks := make([][]wire.Ack, len(w.journals))
	lookup := wire.Lookup{Target: w.Service(t, w.DefaultLogin(t))}
	for i, j := range w.journals {
		acks[i] = fw.Must(fw.Call[[]wire.Ack](j.client, wire.PathJournalStop, j.spec.ID))(t)
		for _, ack := range acks[i] {
			lookup.Keys = append(lookup.Keys, ack.Key)
			if j.direct {
				w.names[ack.Server] = cmp.Or(w.names[ack.Server], j.member)
			}
		}
	}
	w.learnNames(t)
	var lost []string
	fw.Eventually(t, w.Name+" to be readable", func() (err error) {
		lost, err = fw.Call[[]string](w.NS.Client(t), wire.PathAbsent, lookup)
		return err
	})
	slices.Sort(lost)
	for i, j := range w.journals {
		for _, ack := range acks[i] {
			_, isLost := slices.BinarySearch(lost, ack.Key)
			writes = append(writes, audit.Write{
				Tag: j.spec.Tag, Member: cmp.Or(w.names[ack.Server], j.member), Server: ack.Server,
				Sent: ack.Sent, Acked: ack.Acked, Confirmed: ack.Confirmed, Lost: isLost,
			})
		}
	}
	return writes
}
