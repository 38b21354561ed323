package manifests

const generatedHeader = "# Generated from deploy/ by `make generate`. Do not edit.\n"

// toNamespaced confines the operator to whichever namespace it is applied to. A RoleBinding's subject without a
// namespace is in that of the binding.
var toNamespaced = []edit{
	{`^  namespace: valkeeper-system\n|, namespace: valkeeper-system`, ""},
	{`kind: ClusterRole`, "kind: Role"},
	{`(^  #.*\n)*^  - apiGroups: \[""\]\n    resources: \[nodes\]\n.*\n`, ""},
	{`^( +- )--agent-image=.*\n`, "${0}${1}--namespace=$$(POD_NAMESPACE)\n${1}--read-nodes=false\n"},
}

// Variants returns the generated files of the namespaced variant and of the chart, which can read nothing outside
// its own folder.
func Variants() (Files, error) {
	files := Files{}
	for _, variant := range []struct {
		path, sources string
		edits         []edit
	}{
		{"deploy/namespaced/operator.yaml", operatorOnly, toNamespaced},
		{"deploy/namespaced/Kustomization", "deploy/Kustomization", []edit{{`^resources:\n(  - .*\n)+`, "resources:\n  - operator.yaml\n"}}},
		{"deploy/namespaced/kustomize-images", "deploy/kustomize-images", nil},
		{chartDir + "/files/definitions.yaml", definitions, nil},
		{chartDir + "/files/rbac.yaml", "deploy/30-rbac.yaml", nil},
		{chartDir + "/files/monitoring.yaml", monitoring, nil},
	} {
		text, err := derive(variant.sources, variant.edits...)
		if err != nil {
			return nil, err
		}
		files[variant.path] = generatedHeader + text
	}
	return files, nil
}
