package main

import (
	"fmt"
	"sync"
)

// A crowd is the members and watchers of one side. Its watchers all watch the same role.
type crowd struct {
	side      side
	addresses int
	joined    int
	switches  []func(listed bool)
	listed    int

	lock     sync.Mutex
	changed  *sync.Cond
	watchers int
	seeing   map[int]int // How many watchers see each count.
}

func newCrowd(side side) *crowd {
	c := &crowd{side: side, seeing: map[int]int{}}
	c.changed = sync.NewCond(&c.lock)
	return c
}

func (c *crowd) join(count int) {
	first := c.reserve(count)
	together(count, func(n int) { c.side.join(address(first + n)) })
	c.joined += count
}

// expect counts in the members that another generator has joined.
func (c *crowd) expect(count int) {
	c.joined += count
	c.reserve(count)
}

func (c *crowd) addSwitches(count int, supervisors bool) {
	for first, n := c.reserve(count), 0; n < count; n++ {
		c.switches = append(c.switches, c.side.member(address(first+n), supervisors))
	}
}

func (c *crowd) addWatchers(count int, supervisors bool) {
	c.watchers += count
	for range count {
		before := -1
		go c.side.watch(supervisors, func(now int) {
			c.lock.Lock()
			defer c.lock.Unlock()
			c.seeing[before]--
			c.seeing[now]++
			if before = now; c.seeing[now] == c.watchers {
				c.changed.Broadcast()
			}
		})
	}
	c.awaitWatchers()
}

// list turns switches, all at once, so that count are on. It returns once every watcher sees that.
func (c *crowd) list(count int) {
	turned := c.switches[min(count, c.listed):max(count, c.listed)]
	together(len(turned), func(n int) { turned[n](count > c.listed) })
	c.listed = count
	c.awaitWatchers()
}

func (c *crowd) awaitWatchers() {
	c.lock.Lock()
	defer c.lock.Unlock()
	for c.seeing[c.joined+c.listed] < c.watchers {
		c.changed.Wait()
	}
}

func (c *crowd) reserve(count int) (first int) {
	c.addresses += count
	return c.addresses - count
}

// address is only ever recorded. Nothing dials it.
func address(number int) string {
	return fmt.Sprintf("member-%06d.invalid:8786", number)
}

func together(count int, work func(n int)) {
	var all sync.WaitGroup
	for n := range count {
		all.Go(func() { work(n) })
	}
	all.Wait()
}
