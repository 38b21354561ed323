package e2e

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"testing"

	fw "valkeeper.dev/valkeeper/e2e/framework"
	"valkeeper.dev/valkeeper/pkg/apis/valkeeper/v1alpha1"
)

// fieldEdit takes one field of the spec from one value to another.
type fieldEdit struct{ field, from, to string }

var growVolumes = fieldEdit{"storage.size", "", "storage: {size: 2Gi}"}

// failoverEdits can be made one at a time or all at once, on a failover instance with storage.
var failoverEdits = []fieldEdit{
	{"replicasPerShard", "", "replicasPerShard: 2"},
	{"image", fw.VersionSpec(fw.OldestVersion), fw.VersionSpec(fw.NewestVersion)},
	{"imagePullPolicy", "", "imagePullPolicy: Never"},
	{"imagePullSecrets", "", "imagePullSecrets: [{name: registry}]"},
	{"resources", fw.MemorySpec("256Mi"), fw.MemorySpec("384Mi")},
	{"config", "config: {timeout: 300}", "config: {timeout: null, hz: 20, databases: 4}"},
	{"modules", "", withModule},
	{"failureTimeout", "", "failureTimeout: 5s"},
	{"busyTimeout", "", "busyTimeout: 8s"},
	{"fencing", "", "fencing: 'Off'"},
	{"storage", "", "storage: {retain: false, annotations: {team: shop}}"},
	growVolumes,
	{"access", "", "access: {anonymous: true}"},
	{"sentinel", "", "sentinel: {quorum: 3, config: {parallel-syncs: 2}, podTemplate: {metadata: {labels: {team: shop}}}}"},
	{"spread", "", "spread: None"},
	{"disruptionBudget", "", "disruptionBudget: {enabled: false}"},
	{"podTemplate", "", "podTemplate: {metadata: {labels: {team: shop}}}"},
}

func TestEditedEqualsCreated(t *testing.T) {
	t.Parallel()
	checkEditedEqualsCreated(t, []string{"arch: failover", fw.WithStorage}, failoverEdits...)
}

func checkEditedEqualsCreated(t *testing.T, base []string, edits ...fieldEdit) {
	var from, to []string
	if len(edits) == 1 && edits[0] == growVolumes {
		fw.SkipUnlessVolumesCanGrow(t)
	}
	for _, edit := range edits {
		if edit == growVolumes && !fw.VolumesCanGrow(t) {
			t.Logf("leaving out %s: volumes cannot grow on this cluster", edit.field)
			continue
		}
		from, to = append(from, edit.from), append(to, edit.to)
	}
	build := func(spec ...string) *fw.Instance {
		ns := fw.NewNamespace(t)
		provideModule(t, ns)
		return ns.CreateInstance(t, "cache", spec...)
	}

	edited := build(slices.Concat(base, from)...)
	writer := edited.StartLedger(t, fw.KeepsAcknowledged)
	edited.Change(t, to...)
	edited.AwaitWhole(t)
	// A change of TLS may close the writer's port.
	if entrance := edited.Service(t, edited.DefaultLogin(t)); reflect.DeepEqual(entrance, writer.Spec.Target) {
		writer.Verify(t)
	} else {
		writer.VerifyAt(t, entrance)
	}

	// The spec is read back, so that what the edit removed is absent rather than null.
	created := build(string(fw.Must(json.Marshal(edited.Get(t).Spec))(t)))
	created.AwaitWhole(t)

	fw.Eventually(t, "the instances to be alike", func() error {
		got, want := describe(t, edited), describe(t, created)
		paths := maps.Clone(got)
		maps.Copy(paths, want)
		var differences []error
		for _, path := range slices.Sorted(maps.Keys(paths)) {
			if got[path] != want[path] {
				differences = append(differences, fmt.Errorf("%s: edited %q, created %q", path, got[path], want[path]))
			}
		}
		return errors.Join(differences...)
	})
}

var (
	// incidental matches the paths whose values follow from an instance's history or place, not from its spec.
	incidental = regexp.MustCompile(strings.Join([]string{
		`annotations/([a-z.]*valkeeper\.dev|[a-z.]*kubernetes\.io)/`,
		`^StatefulSet .*/volumeClaimTemplates/`,
		`^PersistentVolumeClaim .*/volumeName$`,
		`^Pod .*/(nodeName|labels/(controller-revision-hash|topology\.kubernetes\.io/.*|` + regexp.QuoteMeta(v1alpha1.LabelRole) + `))$`,
		// It follows sizes that change with no new pod, and Kubernetes lets no pod change it. The StatefulSet's is compared.
		`^Pod .*/terminationGracePeriodSeconds$`,
		`^server/(primaryauth|masterauth|availability-zone)$`,
	}, "|"))
	ipv4 = regexp.MustCompile(`\b\d+\.\d+\.\d+\.\d+\b`)
)

// description maps the path of each value in an instance's objects, and in its primary's config, to that value.
type description map[string]string

func describe(t testing.TB, in *fw.Instance) description {
	t.Helper()
	d := description{}
	for _, k := range []fw.Kind{fw.StatefulSets, fw.Pods, fw.Services, fw.Budgets, fw.Claims} {
		for _, object := range in.NS.List(t, k) {
			if !strings.Contains(object.GetName(), in.Name) {
				continue
			}
			path, metadata := k.Name+" "+object.GetName(), object.Object["metadata"].(map[string]any)
			d.add(path+"/spec", object.Object["spec"])
			d.add(path+"/labels", metadata["labels"])
			d.add(path+"/annotations", metadata["annotations"])
			d.add(path+"/owners", len(object.GetOwnerReferences()))
		}
	}
	primary := in.Primary(t, 0)
	for option := range slices.Chunk(fw.Must(in.Ask(t, in.Admin(t), primary, "CONFIG", "GET", "*"))(t), 2) {
		d.add("server/"+option[0], strings.ReplaceAll(option[1], primary, "PRIMARY"))
	}

	for _, secret := range in.NS.List(t, fw.Secrets) {
		data, _ := secret.Object["data"].(map[string]any)
		d.add("Secret "+secret.GetName(), strings.Join(slices.Sorted(maps.Keys(data)), " "))
	}
	identity := strings.NewReplacer(in.NS.Name, "NAMESPACE", string(in.Get(t).UID), "UID")
	for path, value := range d {
		d[path] = ipv4.ReplaceAllString(identity.Replace(value), "IP")
	}
	return d
}

func (d description) add(path string, value any) {
	switch value := value.(type) {
	case nil:
	case map[string]any:
		for key, inner := range value {
			d.add(path+"/"+key, inner)
		}
	case []any:
		for i, inner := range value {
			d.add(fmt.Sprintf("%s/%d", path, i), inner)
		}
	default:
		if !incidental.MatchString(path) {
			d[path] = fmt.Sprint(value)
		}
	}
}
