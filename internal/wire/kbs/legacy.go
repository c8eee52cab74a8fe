package kbs

// LegacyVersion is the protocol of attester v0.13, which cannot attest a plain TPM.
const LegacyVersion = "0.2.0"

// LegacyReportData is ReportData for LegacyVersion. That attester hashes an object
// that is not canonical, so its build decides which of these two it gives.
func LegacyReportData(data RuntimeData) [][]byte {
	k := data.Key
	values := map[string]string{"kty": k.Type, "crv": k.Curve, "alg": k.Alg, "x": k.X, "y": k.Y, "n": k.N, "e": k.E}
	object := func(names ...string) string {
		b := []byte{'{'}
		for _, name := range names {
			b = append(appendString(append(appendString(b, name), ':'), values[name]), ',')
		}
		return `"tee-pubkey":` + string(b[:len(b)-1]) + "}"
	}
	sorted, declared := object("alg", "crv", "kty", "x", "y"), object("kty", "crv", "alg", "x", "y")
	if k.Type == keyTypeRSA {
		sorted, declared = object("alg", "e", "kty", "n"), object("kty", "alg", "n", "e")
	}
	digest := func(first, second string) []byte {
		h := DefaultHash.New()
		h.Write([]byte("{" + first + "," + second + "}"))
		return h.Sum(nil)
	}
	nonce := string(appendString([]byte(`"nonce":`), data.Nonce))
	return [][]byte{digest(nonce, sorted), digest(declared, nonce)}
}
