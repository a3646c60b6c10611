// The classic Go client: `Scenarios` asserts its flows, and `Remote` is steered by a test.
package main

import (
	"os"

	"github.com/apache/rocketmq-client-go/v2"
	"github.com/apache/rocketmq-client-go/v2/consumer"
	"github.com/apache/rocketmq-client-go/v2/primitive"
	"github.com/apache/rocketmq-client-go/v2/producer"
	"github.com/apache/rocketmq-client-go/v2/rlog"
	"github.com/google/uuid"
)

var (
	resolver    = primitive.NewPassthroughResolver([]string{os.Getenv("ADDRESS")})
	credentials = primitive.Credentials{AccessKey: os.Getenv("ACCESS_KEY"), SecretKey: os.Getenv("SECRET")}
)

func main() {
	rlog.SetLogLevel("error")
	if os.Args[1] == "Remote" {
		remote()
	} else {
		scenarios()
	}
}

// Each client stands for a process of its own.
func producerOptions(more ...producer.Option) []producer.Option {
	return append(more, producer.WithNsResolver(resolver), producer.WithCredentials(credentials),
		producer.WithInstanceName(uuid.NewString()), producer.WithGroupName("writers-"+uuid.NewString()))
}

func startProducer(options ...producer.Option) rocketmq.Producer {
	client := must(rocketmq.NewProducer(producerOptions(options...)...))
	check(client.Start())
	return client
}

func consumerOptions(group string, more ...consumer.Option) []consumer.Option {
	return append(more, consumer.WithNsResolver(resolver), consumer.WithCredentials(credentials),
		consumer.WithInstance(uuid.NewString()), consumer.WithGroupName(group),
		consumer.WithConsumeFromWhere(consumer.ConsumeFromFirstOffset))
}

func check(err error) {
	if err != nil {
		panic(err)
	}
}

func must[T any](value T, err error) T {
	check(err)
	return value
}
