package kube

import (
	"context"

	"k8s.io/apimachinery/pkg/api/meta"
	metainternal "k8s.io/apimachinery/pkg/apis/meta/internalversion"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/tools/cache"
)

// pageSize is small because an object's annotations alone may take 256 KiB, and kubectl apply copies a Secret's data there.
const pageSize = 16

// inPages makes an informer's source of other people's objects trim each page of a list before it reads the next. An
// informer would hold the whole list first, and asks for one that the API server does not split.
func inPages(source *cache.ListWatch) *cache.ListWatch {
	list := source.ListWithContextFunc
	source.ListWithContextFunc = func(ctx context.Context, options metav1.ListOptions) (runtime.Object, error) {
		options.ResourceVersion, options.ResourceVersionMatch, options.Limit = "", "", pageSize
		whole := &metainternal.List{}
		for {
			page, err := list(ctx, options)
			if err != nil {
				return nil, err
			}
			err = meta.EachListItemWithAlloc(page, func(item runtime.Object) error {
				trimmed, err := trim(item)
				object, _ := trimmed.(runtime.Object)
				whole.Items = append(whole.Items, object)
				return err
			})
			if err != nil {
				return nil, err
			}
			position, err := meta.ListAccessor(page)
			if err != nil {
				return nil, err
			}
			whole.ResourceVersion, options.Continue = position.GetResourceVersion(), position.GetContinue()
			if options.Continue == "" {
				return whole, nil
			}
		}
	}
	return source
}
