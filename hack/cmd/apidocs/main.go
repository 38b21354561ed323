// Command apidocs turns the CRDs on standard input into the API reference in Markdown.
package main

import (
	"errors"
	"fmt"
	"io"
	"log"
	"maps"
	"os"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/util/yaml"
)

type definition struct {
	Spec struct {
		Names struct {
			Kind       string
			Plural     string
			ShortNames []string
		}
		Versions []struct {
			Schema struct{ OpenAPIV3Schema schema }
		}
	}
}

type schema struct {
	Type                 string
	Description          string
	Required             []string
	Properties           map[string]schema
	AdditionalProperties *schema
	Items                *schema
	Minimum, Maximum     *int
	IntOrString          bool `json:"x-kubernetes-int-or-string"`
}

// kubernetesFields have types that Kubernetes documents, so their insides are left out.
var kubernetesFields = []string{"resources", "conditions", "imagePullSecrets", "allowFrom"}

func main() {
	fmt.Print("# API reference\n\nGroup `valkeeper.dev/v1alpha1`. `make generate` writes this page from the CRDs.\n")
	decoder := yaml.NewYAMLToJSONDecoder(os.Stdin)
	for {
		var crd definition
		if err := decoder.Decode(&crd); errors.Is(err, io.EOF) {
			return
		} else if err != nil {
			log.Fatal(err)
		}
		if len(crd.Spec.Versions) > 0 {
			printKind(crd)
		}
	}
}

func printKind(crd definition) {
	names, root := crd.Spec.Names, crd.Spec.Versions[0].Schema.OpenAPIV3Schema
	fmt.Printf("\n## %s\n\n%s Plural `%s`, short name `%s`.\n\n", names.Kind, root.Description, names.Plural, names.ShortNames[0])
	fmt.Print("| Field | Type | Description |\n|---|---|---|\n")
	printFields("spec", root.Properties["spec"])
	printFields("status", root.Properties["status"])
}

func printFields(path string, parent schema) {
	for _, name := range slices.Sorted(maps.Keys(parent.Properties)) {
		field := parent.Properties[name]
		if field.Description == "" {
			log.Fatalf("%s.%s has no description: add a comment to its Go field", path, name)
		}
		kind := typeOf(field)
		if slices.Contains(parent.Required, name) {
			kind += ", required"
		}
		fmt.Printf("| `%s.%s` | %s | %s |\n", path, name, kind, strings.Join(strings.Fields(field.Description), " "))
		switch {
		case slices.Contains(kubernetesFields, name):
		case field.Items != nil:
			printFields(path+"."+name+"[]", *field.Items)
		default:
			printFields(path+"."+name, field)
		}
	}
}

func typeOf(field schema) string {
	switch {
	case field.IntOrString:
		return "quantity"
	case field.Items != nil:
		item, bounds, _ := strings.Cut(typeOf(*field.Items), ",")
		return strings.TrimSuffix("list of "+item+"s,"+bounds, ",")
	case field.AdditionalProperties != nil:
		return "map"
	case field.Minimum != nil && field.Maximum != nil:
		return fmt.Sprintf("integer, %d to %d", *field.Minimum, *field.Maximum)
	}
	return field.Type
}
