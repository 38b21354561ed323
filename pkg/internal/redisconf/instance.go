package redisconf

import (
	"strconv"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	api "valkeeper.dev/valkeeper/pkg/apis/valkeeper/v1alpha1"
	"valkeeper.dev/valkeeper/pkg/spec"
)

func (c *converter) inferCluster() {
	l, enabled := c.take("cluster-enabled")
	timeout, milliseconds := c.take("cluster-node-timeout")
	if enabled != "yes" {
		for _, l := range []line{l, timeout} {
			if l.number > 0 {
				c.omit(l, "The server is not part of a cluster.")
			}
		}
		return
	}
	c.Valkey.Spec.Arch = api.ArchCluster
	c.warn(l, "It became arch: cluster. The file does not say how large that is, so it has 3 shards. Set spec.shards for more.")
	if milliseconds != "" {
		c.setFailureTimeout(timeout, milliseconds)
	}
}

func (c *converter) setFailureTimeout(l line, milliseconds string) {
	const shortest, longest = 1000, 600_000
	asked, _ := strconv.ParseInt(milliseconds, 10, 64) // Too large a number reads as the largest.
	given := min(max(asked, shortest), longest)
	timeout := time.Duration(given) * time.Millisecond
	c.Valkey.Spec.FailureTimeout = &metav1.Duration{Duration: timeout}
	if given != asked {
		c.warn(l, "It became failureTimeout: %s, since that must be from 1s to 10m.", timeout)
	} else {
		c.change(l, "It became failureTimeout. Without that, a dead primary is noticed after %s.", spec.Spec{}.Timeout())
	}
}

// inferReplicas gives the primary as many replicas as it needs to take a write.
func (c *converter) inferReplicas() {
	const most = 5
	switch l, needed := c.last["min-replicas-to-write"], (spec.Spec{ValkeySpec: c.Valkey.Spec}).ReplicasToWrite(); {
	case needed > most:
		c.failed(l.errorf("a primary has at most %d replicas, so it would never take a write: lower %s", most, l.name))
	case needed > 0:
		replicas := min(needed+1, most)
		c.Valkey.Spec.ReplicasPerShard = new(int32(replicas))
		c.change(l, "replicasPerShard is %d, since writes stop when too few replicas are up.", replicas)
	}
}

func (c *converter) inferTLS() {
	if l, set := c.last["tls-port"]; set && l.args[0] != "0" {
		c.take("tls-port")
		asks, value := c.take("tls-auth-clients")
		// The server asks for a certificate unless it is told not to.
		c.Valkey.Spec.TLS = &api.TLS{RequireClientCert: value == "" || value == "yes"}
		c.warn(l, "It became spec.tls. Clients must use TLS, on port 6379, and trust a new CA. To keep your certificates, set spec.tls.secretName. "+
			"To keep your ports, set spec.tls.port and spec.tls.allowPlaintext.")
		if value != "" {
			c.change(asks, "spec.tls.requireClientCert is %t.", c.Valkey.Spec.TLS.RequireClientCert)
		}
	} else if l, set := c.last["port"]; set && l.args[0] != "6379" {
		c.take("port")
		c.warn(l, "Clients must use port 6379 of the instance's Service.")
	}
}

const mebibyte, gibibyte = 1 << 20, 1 << 30

func (c *converter) maxMemory() int64 { return spec.Spec{ValkeySpec: c.Valkey.Spec}.MaxMemory() }

// inferMemory sets the limit that docs/sizing.md asks for: 1.4 times the data, and 16 MiB.
func (c *converter) inferMemory() {
	const implausible = 1 << 50
	l, data := c.last["maxmemory"], c.maxMemory()
	if digits, _ := strconv.ParseFloat(strings.TrimRight(c.config("maxmemory"), "kmgb"), 64); data < 0 || data > implausible || digits > float64(data) {
		c.failed(l.errorf("maxmemory is more than any machine has: lower it, or write 0 for no limit"))
	} else if data == 0 {
		c.warn(l, "The server had no maxmemory, so the pods have no memory limit. Set spec.resources.limits.memory to at least 1.4 times your data.")
		// A zero would keep Valkeeper from fitting maxmemory to that limit.
		delete(c.Valkey.Spec.Config, "maxmemory")
	} else {
		limit := roundUp(max(data*14/10+16*mebibyte, 64*mebibyte), 16*mebibyte)
		c.Valkey.Spec.Resources.Limits = corev1.ResourceList{corev1.ResourceMemory: limit}
		c.change(l, "The memory limit is %s, which leaves room for buffers and for a fork.", &limit)
	}
}

// inferStorage gives volumes to a server that kept its data. With no save line, a server takes snapshots.
func (c *converter) inferStorage() {
	save, hasSchedule := c.last["save"]
	switch {
	case c.config("appendonly") == "yes":
	case !c.hasServerConf:
		c.warn(line{}, "No redis.conf was among the files, so the data lives in memory only. Set spec.storage if you need it.")
		return
	case hasSchedule && save.args[0] == "":
		c.change(save, "The server kept nothing on disk, so the data lives in memory only.")
		return
	default:
		c.Valkey.Spec.Config["appendonly"] = api.ConfigString("no")
		c.change(save, "The server kept snapshots, so each member has a volume. Remove appendonly from spec.config to also keep the writes since the last one.")
	}
	volume := roundUp(max(4*c.maxMemory(), gibibyte), gibibyte)
	c.Valkey.Spec.Storage = &api.Storage{Size: volume}
	if c.maxMemory() == 0 {
		c.warn(line{}, "The files do not say how much data there is, so each volume has %s. Set spec.storage.size to 4 times your data.", &volume)
	}
}

func roundUp(bytes, step int64) resource.Quantity {
	return *resource.NewQuantity((bytes+step-1)/step*step, resource.BinarySI)
}
