package throttle

import (
	"testing"
	"testing/synctest"
	"time"
)

func TestBurstThenOneForEachInterval(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		throttle := New(3, time.Minute)
		expect := func(key string, waits ...time.Duration) {
			t.Helper()
			for _, want := range waits {
				if got := throttle.Take(key); got != want {
					t.Fatalf("%s waits %v, want %v", key, got, want)
				}
			}
		}
		expect("a", 0, 0, 0, time.Minute, time.Minute)
		expect("b", 0)
		time.Sleep(70 * time.Second)
		expect("a", 0, 50*time.Second)
		throttle.Refund("a")
		expect("a", 0, 50*time.Second)

		time.Sleep(time.Hour)
		expect("c", 0, 0, 0, time.Minute)
		if len(throttle.rested) != 1 {
			t.Errorf("rested keys are still remembered: %v", throttle.rested)
		}
	})
}
