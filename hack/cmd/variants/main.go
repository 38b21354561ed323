// Command variants regenerates deploy/namespaced and the chart's copies of deploy/. Run it from the root of the checkout.
package main

import (
	"log"

	"valkeeper.dev/valkeeper/hack/internal/manifests"
)

func main() {
	log.SetFlags(0)
	log.SetPrefix("variants: ")
	files, err := manifests.Variants()
	if err == nil {
		err = files.Write(".")
	}
	if err != nil {
		log.Fatal(err)
	}
}
