// Package throttle limits how often something may be tried.
package throttle

import (
	"maps"
	"sync"
	"time"
)

// Throttle allows each key a burst of attempts, and then one for each interval.
type Throttle struct {
	burst    int
	interval time.Duration

	mu      sync.Mutex
	rested  map[string]time.Time // When each key has its whole burst again.
	sweptAt time.Time
}

// New makes a Throttle.
func New(burst int, interval time.Duration) *Throttle {
	return &Throttle{burst: burst, interval: interval, rested: map[string]time.Time{}}
}

// Take uses up an attempt and returns 0, or returns how long it is until there is one.
func (t *Throttle) Take(key string) time.Duration {
	t.mu.Lock()
	defer t.mu.Unlock()
	now := time.Now()
	if now.Sub(t.sweptAt) > t.interval {
		maps.DeleteFunc(t.rested, func(_ string, rested time.Time) bool { return rested.Before(now) })
		t.sweptAt = now
	}
	debt := max(0, t.rested[key].Sub(now)) + t.interval
	if wait := debt - time.Duration(t.burst)*t.interval; wait > 0 {
		return wait
	}
	t.rested[key] = now.Add(debt)
	return 0
}

// Refund gives back an attempt that should not count.
func (t *Throttle) Refund(key string) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if rested := t.rested[key].Add(-t.interval); rested.After(time.Now()) {
		t.rested[key] = rested
	} else {
		delete(t.rested, key)
	}
}
