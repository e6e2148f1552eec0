// Temporal's half of scripts/bench-flow: a worker and a starter, with activities that do nothing.
//
//	bench ADDRESS chain|fork-join INSTANCES_AT_ONCE SECONDS
package main

import (
	"context"
	"fmt"
	"log"
	"log/slog"
	"os"
	"slices"
	"strconv"
	"sync"
	"time"

	"go.temporal.io/sdk/client"
	sdklog "go.temporal.io/sdk/log"
	"go.temporal.io/sdk/worker"
	"go.temporal.io/sdk/workflow"
)

const (
	tasks = 10
	queue = "bench"
)

func nothing(context.Context) error { return nil }

func process(ctx workflow.Context, isChain bool) error {
	ctx = workflow.WithActivityOptions(ctx, workflow.ActivityOptions{StartToCloseTimeout: time.Minute})
	var pending []workflow.Future
	for range tasks {
		task := workflow.ExecuteActivity(ctx, nothing)
		if !isChain {
			pending = append(pending, task)
		} else if err := task.Get(ctx, nil); err != nil {
			return err
		}
	}
	for _, task := range pending {
		if err := task.Get(ctx, nil); err != nil {
			return err
		}
	}
	return nil
}

func must[T any](value T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return value
}

// measure runs one instance after another in each of atOnce loops, and gives how long each took.
func measure(temporal client.Client, isChain bool, atOnce, seconds int) (times []time.Duration) {
	var loops sync.WaitGroup
	var lock sync.Mutex
	until, ctx := time.Now().Add(time.Duration(seconds)*time.Second), context.Background()
	options := client.StartWorkflowOptions{TaskQueue: queue, EnableEagerStart: true}
	for range atOnce {
		loops.Go(func() {
			for began := time.Now(); began.Before(until); began = time.Now() {
				must(0, must(temporal.ExecuteWorkflow(ctx, options, process, isChain)).Get(ctx, nil))
				lock.Lock()
				times = append(times, time.Since(began))
				lock.Unlock()
			}
		})
	}
	loops.Wait()
	return times
}

func main() {
	isChain, atOnce, seconds := os.Args[2] == "chain", must(strconv.Atoi(os.Args[3])), must(strconv.Atoi(os.Args[4]))
	quiet := slog.New(slog.NewTextHandler(os.Stderr, &slog.HandlerOptions{Level: slog.LevelError}))
	temporal := must(client.Dial(client.Options{HostPort: os.Args[1], Logger: sdklog.NewStructuredLogger(quiet)}))
	runner := worker.New(temporal, queue, worker.Options{MaxConcurrentActivityTaskPollers: 16, MaxConcurrentWorkflowTaskPollers: 16})
	runner.RegisterWorkflow(process)
	runner.RegisterActivity(nothing)
	must(0, runner.Start())
	defer runner.Stop()

	measure(temporal, isChain, atOnce, 2)
	began := time.Now()
	times := measure(temporal, isChain, atOnce, seconds)
	rate := float64(len(times)*tasks) / time.Since(began).Seconds()
	slices.Sort(times)
	millis := func(percent int) float64 { return times[(len(times)-1)*percent/100].Seconds() * 1000 }
	fmt.Printf("%.0f %.1f %.1f\n", rate, millis(50), millis(99))
}
