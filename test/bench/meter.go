package main

import (
	"context"
	"errors"
	"os"
	"runtime"
	"strconv"
	"time"

	"github.com/prometheus/procfs"
)

// meter measures the time and the servers' CPU from its start. CPU and memory
// come from /proc, so systems other than Linux show none.
type meter struct {
	trial *trial
	start time.Time
	cpu   map[figure]time.Duration
}

func (t *trial) startMeter() *meter {
	runtime.GC() // not during the run
	return &meter{trial: t, cpu: t.serverCPU(), start: time.Now()}
}

// read returns the figures of a run that finished at end.
func (m *meter) read(end time.Time) sample {
	s := sample{}
	m.setTime(s, end)
	for f, total := range m.trial.serverCPU() {
		if total > 0 {
			s[f] = m.trial.perRecord(total - m.cpu[f])
		}
	}
	return s
}

func (m *meter) setTime(s sample, end time.Time) {
	s[seconds] = end.Sub(m.start).Seconds()
	s[rate] = float64(m.trial.stream.Records) / s[seconds]
}

func (t *trial) perRecord(cpu time.Duration) float64 {
	return float64(cpu.Microseconds()) / float64(t.stream.Records)
}

func (t *trial) serverCPU() map[figure]time.Duration {
	broker := os.Getpid()
	if nodes := t.access.kafka.Nodes; nodes != nil {
		broker = nodes[0].PID()
	}
	return map[figure]time.Duration{postgresCPU: familyCPU(t.postgres.PID()), redisCPU: cpuOf(t.redis.PID()), brokerCPU: cpuOf(broker)}
}

// tick is the unit of CPU time in /proc.
const tick = 10 * time.Millisecond

// stat is zero for a process that has gone.
func stat(pid int) (s procfs.ProcStat) {
	if p, err := procfs.NewProc(pid); err == nil {
		s, _ = p.Stat()
	}
	return s
}

func cpuOf(pid int) time.Duration {
	s := stat(pid)
	return time.Duration(s.UTime+s.STime) * tick
}

// familyCPU is the CPU of a process and of its children, living or not.
func familyCPU(pid int) time.Duration {
	reaped := func() time.Duration { s := stat(pid); return time.Duration(s.CUTime+s.CSTime) * tick }
	for {
		dead := reaped()
		total := dead + cpuOf(pid)
		all, _ := procfs.AllProcs()
		for _, p := range all {
			if stat(p.PID).PPID == pid {
				total += cpuOf(p.PID)
			}
		}
		if reaped() == dead { // or else a child that ended meanwhile may have been missed
			return total
		}
	}
}

// watchRedis returns a function that gives Redis's growth and its longest pause since now.
func (t *trial) watchRedis(ctx context.Context) (func(context.Context) (sample, error), error) {
	client := t.redis.Client
	used := func() (float64, error) {
		return strconv.ParseFloat(client.InfoMap(ctx, "memory").Item("Memory", "used_memory"), 64)
	}
	before, err := used()
	return func(ctx context.Context) (sample, error) {
		after, err := used()
		if err == nil && t.expire {
			err = t.expireMarks(ctx)
		}
		events, latencyErr := client.Latency(ctx).Result()
		s := sample{redisBytes: (after - before) / float64(t.stream.Distinct()), redisSlowest: 0}
		for _, event := range events {
			s[redisSlowest] = max(s[redisSlowest], float64(event.Max.Milliseconds()))
		}
		return s, errors.Join(err, latencyErr)
	}, errors.Join(err, client.Do(ctx, "latency", "reset").Err())
}

// expireMarks has the keys expire one after another, as their staggered TTLs do when traffic has stopped.
func (t *trial) expireMarks(ctx context.Context) error {
	client := t.redis.Client
	keys, err := client.Keys(ctx, "*").Result()
	for _, key := range keys {
		err = errors.Join(err, client.PExpire(ctx, key, time.Millisecond).Err())
		for left := int64(1); err == nil && left > 0; {
			left, err = client.Exists(ctx, key).Result()
		}
	}
	return err
}
