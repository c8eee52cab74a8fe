package broker

import (
	"math/rand"
	"reflect"
	"testing"
	"testing/quick"
)

// The values are made by reflection, so a field that the cookie leaves out fails this.
func TestSessionSurvivesItsCookie(t *testing.T) {
	err := quick.Check(func(s session) bool {
		var got session
		return got.decode(s.encode()) && reflect.DeepEqual(got, s)
	}, &quick.Config{Rand: rand.New(rand.NewSource(1))})
	if err != nil {
		t.Fatal(err)
	}
}

func FuzzSession(f *testing.F) {
	f.Add(session{Expires: 1, Nonce: "n", Attested: &attested{AK: "k"}}.encode())
	f.Fuzz(func(t *testing.T, plain []byte) {
		var s, again session
		if s.decode(plain) && (!again.decode(s.encode()) || !reflect.DeepEqual(s, again)) {
			t.Fatalf("%+v came back as %+v", s, again)
		}
	})
}
