package agent

import "testing"

func FuzzParseStub(f *testing.F) {
	f.Add([]byte(`{"ignition":{"config":{"merge":[{"source":"https://h/ignition-clevis-pin-trustee?volume=a"}]},` +
		`"security":{"tls":{"certificateAuthorities":[{"source":"data:text/plain;base64,QQ=="}]}}}}`))
	f.Fuzz(func(t *testing.T, content []byte) {
		if s, err := parseStub(content); err == nil && s.server.URL == "" {
			t.Fatal("a stub with no server")
		}
	})
}
