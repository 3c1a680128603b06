package decode

import (
	"slices"
	"strings"
)

// ruleSet is the part of a registered schema's data contract that changes what records hold.
type ruleSet struct {
	Domain   []rule `json:"domainRules"`
	Encoding []rule `json:"encodingRules"`
}

type rule struct {
	Name     string `json:"name"`
	Type     string `json:"type"`
	Disabled bool   `json:"disabled"`
	// OnFailure is one action, or one for writers and one for readers, such as ERROR,NONE.
	OnFailure string `json:"onFailure"`
}

// check rejects records that hold ciphertext, unless the rule lets a reader without the key take it as it is.
func (s ruleSet) check() error {
	for _, r := range slices.Concat(s.Domain, s.Encoding) {
		if strings.HasPrefix(r.Type, "ENCRYPT") && !r.Disabled && !strings.HasSuffix(r.OnFailure, "NONE") {
			return reject("its rule %q encrypts data, which oncesink cannot decrypt; "+
				"ciphertext is stored only under a rule with onFailure ERROR,NONE", r.Name)
		}
	}
	return nil
}
