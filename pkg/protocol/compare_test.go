package protocol

import (
	"reflect"
	"regexp"
	"testing"
)

// eachLeaf fills every pointer, slice and map below a value with one element, and visits the plain values that leaves.
func eachLeaf(v reflect.Value, path string, visit func(path string, change func())) {
	switch v.Kind() {
	case reflect.Struct:
		for i := range v.NumField() {
			eachLeaf(v.Field(i), path+"."+v.Type().Field(i).Name, visit)
		}
	case reflect.Pointer:
		v.Set(reflect.New(v.Type().Elem()))
		eachLeaf(v.Elem(), path, visit)
	case reflect.Slice:
		v.Set(reflect.MakeSlice(v.Type(), 1, 1))
		eachLeaf(v.Index(0), path, visit)
	case reflect.Map:
		v.Set(reflect.MakeMap(v.Type()))
		visit(path, func() { v.SetMapIndex(reflect.Zero(v.Type().Key()), reflect.Zero(v.Type().Elem())) })
	case reflect.String:
		visit(path, func() { v.SetString("x") })
	case reflect.Bool:
		visit(path, func() { v.SetBool(true) })
	default:
		visit(path, func() { v.SetInt(1) })
	}
}

func TestEveryFieldOfAReportIsCompared(t *testing.T) {
	changesAllTheTime := regexp.MustCompile(`^\.Gauges|\.LastPong|\.Writer`)
	isAboutSlots := regexp.MustCompile(`\.Slots|\.Importing|\.Migrating`)
	var base Report
	var paths []string
	eachLeaf(reflect.ValueOf(&base).Elem(), "", func(path string, _ func()) { paths = append(paths, path) })
	for _, changed := range paths {
		var other Report
		eachLeaf(reflect.ValueOf(&other).Elem(), "", func(path string, change func()) {
			if path == changed {
				change()
			}
		})
		ignored := changesAllTheTime.MatchString(changed)
		if base.SameNews(&other) != ignored || base.SameButForSlots(&other) != (ignored || isAboutSlots.MatchString(changed)) {
			t.Errorf("after a change to %s, SameNews is %v and SameButForSlots %v", changed, base.SameNews(&other), base.SameButForSlots(&other))
		}
	}
}
