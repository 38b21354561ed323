package v1alpha1

import (
	"encoding/json"
	"strconv"
)

// Config maps server options to their values.
// +kubebuilder:validation:MaxProperties=256
type Config map[string]ConfigValue

// ConfigValue is a string, number or boolean, kept as the user typed it.
//
// +kubebuilder:validation:Type=""
// +kubebuilder:pruning:PreserveUnknownFields
type ConfigValue struct {
	// Raw is the value as JSON.
	Raw []byte `json:"-"`
}

// ConfigString makes a string value.
func ConfigString(s string) ConfigValue {
	raw, _ := json.Marshal(s) // A string always encodes.
	return ConfigValue{Raw: raw}
}

// Text is the value as valkey.conf spells it. It reports false for a list, a map or null.
func (v ConfigValue) Text() (string, bool) {
	if len(v.Raw) == 0 || string(v.Raw) == "null" {
		return "", false
	}
	var (
		text   string
		truth  bool
		whole  int64
		number float64
	)
	switch {
	case json.Unmarshal(v.Raw, &text) == nil:
		return text, true
	case json.Unmarshal(v.Raw, &truth) == nil:
		if truth {
			return "yes", true
		}
		return "no", true
	case json.Unmarshal(v.Raw, &whole) == nil:
		return strconv.FormatInt(whole, 10), true
	case json.Unmarshal(v.Raw, &number) == nil:
		return strconv.FormatFloat(number, 'f', -1, 64), true
	}
	return "", false
}

// MarshalJSON implements json.Marshaler.
func (v ConfigValue) MarshalJSON() ([]byte, error) {
	if len(v.Raw) == 0 {
		return []byte("null"), nil
	}
	return v.Raw, nil
}

// UnmarshalJSON implements json.Unmarshaler. It takes any value, so that one bad instance cannot stop a client from
// listing the others.
func (v *ConfigValue) UnmarshalJSON(raw []byte) error {
	v.Raw = append([]byte(nil), raw...)
	return nil
}
