package main

import (
	"bufio"
	"context"
	"fmt"
	"os"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"github.com/apache/rocketmq-client-go/v2"
	"github.com/apache/rocketmq-client-go/v2/consumer"
	"github.com/apache/rocketmq-client-go/v2/primitive"
	"github.com/apache/rocketmq-client-go/v2/producer"
)

const keys = 24

// compat-tests/README.md has its lines.
func remote() {
	var isDammed atomic.Bool
	for lines := bufio.NewScanner(os.Stdin); lines.Scan(); report("done") {
		switch words := strings.Split(lines.Text(), " "); words[0] {
		case "stream":
			go stream(words[1], words[2] == "keyed", &isDammed)
		case "dam":
			isDammed.Store(true)
		case "consume":
			consume(words[1], words[2], words[3], words[4] == "orderly")
		default:
			panic(words[0])
		}
	}
}

// Sends each message until it is acknowledged.
func stream(topic string, isKeyed bool, isDammed *atomic.Bool) {
	var options []producer.Option
	if isKeyed {
		options = append(options, producer.WithQueueSelector(producer.NewHashQueueSelector()))
	}
	client := startProducer(options...)
	for number := 0; !isDammed.Load(); number++ {
		message := primitive.NewMessage(topic, []byte(strconv.Itoa(number)))
		if isKeyed {
			message.WithShardingKey(strconv.Itoa(number % keys))
		}
		for {
			time.Sleep(20 * time.Millisecond)
			if sent, err := client.SendSync(context.Background(), message); err == nil && sent.Status == primitive.SendOK {
				break
			}
			report("refused", topic)
		}
		report("sent", topic, number)
	}
	report("dammed", topic)
}

func consume(name, topic, group string, isOrderly bool) {
	client := must(rocketmq.NewPushConsumer(consumerOptions(group, consumer.WithConsumerOrder(isOrderly))...))
	check(client.Subscribe(topic, consumer.MessageSelector{},
		func(_ context.Context, messages ...*primitive.MessageExt) (consumer.ConsumeResult, error) {
			for _, message := range messages {
				report("got", name, message.Queue.QueueId, string(message.Body))
			}
			return consumer.ConsumeSuccess, nil
		}))
	check(client.Start())
}

func report(words ...any) {
	fmt.Println(append([]any{">"}, words...)...)
}
