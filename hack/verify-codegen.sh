#!/usr/bin/env bash
# Fails if generated files differ from what hack/update-codegen.sh writes, and leaves the fresh ones in place.
set -euo pipefail
cd "$(dirname "$0")/.."

checksums() {
	find generated deploy/10-crds.yaml deploy/namespaced charts/valkeeper/files docs/api.md pkg/apis -type f -print0 | sort -z | xargs -0 cksum
}

before=$(checksums)
hack/update-codegen.sh
if ! diff <(echo "$before") <(checksums); then
	echo "generated files were out of date and have been rewritten: review and commit them" >&2
	exit 1
fi
