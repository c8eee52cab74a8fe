package evidence

// ParseAttest lets the fuzzer past the signature check.
func ParseAttest(message []byte) { _, _, _ = parseAttest(message) }
