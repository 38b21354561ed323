//go:build sweep

package e2e

import (
	"errors"
	"fmt"
	"net"
	"path/filepath"
	"testing"

	fw "valkeeper.dev/valkeeper/e2e/framework"
	"valkeeper.dev/valkeeper/e2e/internal/wire"
)

// standInChart has the names, and the one value, by which the guide knows Bitnami's chart.
const standInChart = `
apiVersion: v1
kind: Secret
metadata: {name: shop-redis, annotations: {{ toJson .Values.secretAnnotations }} }
stringData: {redis-password: %[1]s}
---
apiVersion: v1
kind: Service
metadata: {name: shop-redis-master}
spec: {selector: {app: old}, ports: [{port: 6379}]}
---
apiVersion: v1
kind: Pod
metadata: {name: shop-redis-master-0, labels: {app: old}}
spec:
  terminationGracePeriodSeconds: 1
  volumes: [{name: tmp, emptyDir: {}}]
  containers:
  - name: redis
    image: %[2]s
    command: [redis-server, --requirepass, %[1]s, --dir, /tmp, --repl-diskless-sync-delay, "0"]
    volumeMounts: [{name: tmp, mountPath: /tmp}]
    securityContext: %[3]s
`

func TestPackagingBitnamiGuide(t *testing.T) {
	t.Parallel()
	const password = "ten-chars0"
	ns := fw.NewNamespace(t)
	client := ns.Client(t)
	guide := ns.Guide(t, "from-bitnami.md", helmInGuide(t)...)
	service := func(name, port string) string { return net.JoinHostPort(ns.ServiceIP(t, name), port) }
	oldName := func() wire.Target {
		return wire.Target{Mode: wire.Plain, Address: service("shop-redis-master", fw.ServerPort), Password: []byte(password)}
	}
	awaitAnswer := func(target wire.Target, command, pattern string) {
		fw.Eventually(t, "the answer to "+command, func() error { return client.Answers(target, command, pattern) })
	}

	guide.Save(t, "redis/Chart.yaml", "{apiVersion: v2, name: redis, version: 19.6.4}")
	guide.Save(t, "redis/templates/all.yaml", fmt.Sprintf(standInChart, password, "docker.io/library/redis:"+fw.NewestRedis, fw.RestrictedContainer))
	helm(t, ns.Name, "install", "shop", filepath.Join(guide.Dir, "redis"))
	awaitAnswer(oldName(), "MSET cart:1 apples session:2 pears", fw.OK)

	fw.Must(guide.Shell(fillIn(t, guide.Text(t, "keep the Secret", "sh"), "bitnami/redis", "./redis")))(t)
	fw.Require(t, fw.Matches("the count", guide.Follow(t, "Move in"), `(?m)^2$`))
	awaitAnswer(oldName(), "SET session:2 quinces", fw.OK)
	guide.Follow(t, "cut over")
	guide.Follow(t, "uninstall")
	guide.Follow(t, "keep the names")

	throughSentinels := wire.Target{
		Mode: wire.Sentinel, Address: service("shop-redis", fw.SentinelPort), SentinelGroup: "mymaster",
		Password: []byte(password), SentinelPassword: password,
	}
	for _, target := range []wire.Target{oldName(), throughSentinels} {
		awaitAnswer(target, "MGET cart:1 session:2", "^apples quinces$")
		fw.Require(t, errors.Join(
			client.Answers(target, "SET order:3 plums", fw.OK),
			client.Answers(target, "FLUSHALL", fw.NoPermission),
			client.Answers(target, "CONFIG GET maxmemory", fw.NoPermission)))
	}
	fw.Require(t, fw.Equal("that the Secret is being deleted", fw.Must(ns.Get(fw.Secrets, "shop-redis"))(t).GetDeletionTimestamp() != nil, false))
}
