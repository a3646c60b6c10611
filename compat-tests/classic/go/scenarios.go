package main

import (
	"context"
	"fmt"
	"os"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/apache/rocketmq-client-go/v2"
	"github.com/apache/rocketmq-client-go/v2/consumer"
	"github.com/apache/rocketmq-client-go/v2/primitive"
	"github.com/apache/rocketmq-client-go/v2/producer"
)

var background = context.Background()

type handler = func(context.Context, *primitive.MessageExt) consumer.ConsumeResult

// A failure panics.
func scenarios() {
	all := map[string]func(topic string){
		"sends": sends, "delay": delay, "transactions": transactions, "request-reply": requestReply,
		"orderly": orderly, "broadcast": broadcast, "filters": filters, "retries": retries,
		"restart": restart, "pull": pull,
	}
	var running sync.WaitGroup
	for name, scenario := range all {
		topic := "go-" + name
		running.Add(1)
		go func() {
			defer running.Done()
			scenario(topic)
			fmt.Fprintln(os.Stderr, "passed", name)
		}()
	}
	running.Wait()
}

func sends(topic string) {
	client, large := startProducer(), strings.Repeat("订单 ", 5000)
	full := message(topic, "sync").WithTag("paid").WithKeys([]string{"order-1", "user-7"})
	full.WithProperty("region", "süd")
	sent := send(client, full)
	send(client, message(topic, large))
	send(client, message(topic, "b0"), message(topic, "b1"))
	check(client.SendOneWay(background, message(topic, "one-way")))
	answers := make(chan error)
	check(client.SendAsync(background, func(_ context.Context, _ *primitive.SendResult, err error) { answers <- err }, message(topic, "async")))
	check(<-answers)

	got, _ := collect(topic, topic, consumer.MessageSelector{}, nil)
	for _, read := range expect(got, "sync", large, "b0", "b1", "one-way", "async") {
		if string(read.Body) == "sync" {
			same([]string{sent.MsgID, "paid", "order-1 user-7", "süd"},
				[]string{read.MsgId, read.GetTags(), strings.TrimSpace(read.GetKeys()), read.GetProperty("region")})
		}
	}
}

func delay(topic string) {
	due := time.Now().Add(time.Second).UnixMilli()
	send(startProducer(), message(topic, "late").WithDelayTimeLevel(1))
	got, _ := collect(topic, topic, consumer.MessageSelector{}, nil)
	if expect(got, "late")[0].StoreTimestamp < due {
		panic("it came early")
	}
}

// A body names the outcome of its transaction, and then of its check.
type ledger struct{}

var outcomes = map[byte]primitive.LocalTransactionState{
	'c': primitive.CommitMessageState, 'r': primitive.RollbackMessageState, '?': primitive.UnknowState,
}

func (ledger) ExecuteLocalTransaction(half *primitive.Message) primitive.LocalTransactionState {
	return outcomes[half.Body[0]]
}

func (ledger) CheckLocalTransaction(half *primitive.MessageExt) primitive.LocalTransactionState {
	return outcomes[half.Body[1]]
}

func transactions(topic string) {
	client := must(rocketmq.NewTransactionProducer(ledger{}, producerOptions()...))
	check(client.Start())
	for _, body := range []string{"rc", "?r", "cr", "?c"} {
		must(client.SendMessageInTransaction(background, message(topic, body)))
	}
	got, _ := collect(topic, topic, consumer.MessageSelector{}, nil)
	expect(got, "cr", "?c")
}

func requestReply(topic string) {
	replier := startProducer()
	collect(topic, topic, consumer.MessageSelector{}, func(_ context.Context, request *primitive.MessageExt) consumer.ConsumeResult {
		reply := must(consumer.CreateReplyMessage(request, nil))
		// The client drops the body that it is given, so most replies have none.
		reply.Body = request.Body[len("price?"):]
		send(replier, reply)
		return consumer.ConsumeSuccess
	})
	for _, answer := range []string{"", "3"} {
		reply := must(startProducer().Request(background, 30*time.Second, message(topic, "price?"+answer)))
		same([]string{answer}, []string{string(reply.Body)})
	}
}

func orderly(topic string) {
	client := startProducer(producer.WithQueueSelector(producer.NewHashQueueSelector()))
	sent := strings.Split("a b c d e f g h", " ")
	for _, body := range sent {
		send(client, message(topic, body).WithShardingKey("order-1"))
	}
	got, _ := collect(topic, topic, consumer.MessageSelector{}, nil, consumer.WithConsumerOrder(true))
	same(sent, bodies(expect(got, sent...)))
}

func broadcast(topic string) {
	send(startProducer(), message(topic, "a"), message(topic, "b"))
	first, _ := collect(topic, topic, consumer.MessageSelector{}, nil, consumer.WithConsumerModel(consumer.BroadCasting))
	second, _ := collect(topic, topic, consumer.MessageSelector{}, nil, consumer.WithConsumerModel(consumer.BroadCasting))
	expect(first, "a", "b")
	expect(second, "a", "b")
}

func filters(topic string) {
	client := startProducer()
	for _, body := range []string{"paid 5", "paid 500", "shipped 700"} {
		tag, amount, _ := strings.Cut(body, " ")
		tagged := message(topic, body).WithTag(tag)
		tagged.WithProperty("amount", amount)
		send(client, tagged)
	}
	byTag, _ := collect(topic, topic, consumer.MessageSelector{Type: consumer.TAG, Expression: "paid || other"}, nil)
	bySQL, _ := collect(topic, topic+"-sql", consumer.MessageSelector{Type: consumer.SQL92, Expression: "amount > 10"}, nil)
	expect(byTag, "paid 5", "paid 500")
	expect(bySQL, "paid 500", "shipped 700")
}

func retries(topic string) {
	sent := send(startProducer(), message(topic, "poison"))
	got, _ := collect(topic, topic, consumer.MessageSelector{}, func(call context.Context, _ *primitive.MessageExt) consumer.ConsumeResult {
		concurrent, _ := primitive.GetConcurrentlyCtx(call)
		concurrent.DelayLevelWhenNextConsume = 1
		return consumer.ConsumeRetryLater
	}, consumer.WithMaxReconsumeTimes(1))
	retried := expect(got, "poison", "poison")[1]
	same([]string{sent.MsgID, topic, "1"}, []string{retried.MsgId, retried.Topic, fmt.Sprint(retried.ReconsumeTimes)})
	letters, _ := collect("%DLQ%"+topic, topic+"-dead", consumer.MessageSelector{}, nil)
	expect(letters, "poison")
}

func restart(topic string) {
	client := startProducer()
	for _, body := range []string{"first", "second"} {
		send(client, message(topic, body))
		got, reader := collect(topic, topic, consumer.MessageSelector{}, nil)
		expect(got, body)
		check(reader.Shutdown())
	}
}

func pull(topic string) {
	send(startProducer(), message(topic, "pulled"))
	client := must(rocketmq.NewPullConsumer(consumerOptions(topic)...))
	check(client.Subscribe(topic, consumer.MessageSelector{}))
	check(client.Start())
	same([]string{"pulled"}, bodies(must(client.Poll(background, time.Minute)).GetMsgList()))
}

func message(topic, body string) *primitive.Message {
	return primitive.NewMessage(topic, []byte(body))
}

func send(client rocketmq.Producer, messages ...*primitive.Message) *primitive.SendResult {
	sent := must(client.SendSync(background, messages...))
	if sent.Status != primitive.SendOK {
		panic(sent)
	}
	return sent
}

// Without a handler, every message succeeds.
func collect(topic, group string, selector consumer.MessageSelector, handle handler, options ...consumer.Option) (chan *primitive.MessageExt, rocketmq.PushConsumer) {
	got := make(chan *primitive.MessageExt, 100)
	client := must(rocketmq.NewPushConsumer(consumerOptions(group, options...)...))
	check(client.Subscribe(topic, selector, func(call context.Context, messages ...*primitive.MessageExt) (consumer.ConsumeResult, error) {
		got <- messages[0]
		if handle == nil {
			return consumer.ConsumeSuccess, nil
		}
		return handle(call, messages[0]), nil
	}))
	check(client.Start())
	return got, client
}

// These bodies come, in any order, and no others.
func expect(got chan *primitive.MessageExt, wanted ...string) (read []*primitive.MessageExt) {
	for {
		wait := time.Minute
		if len(read) >= len(wanted) {
			wait = 500 * time.Millisecond
		}
		select {
		case next := <-got:
			read = append(read, next)
		case <-time.After(wait):
			same(slices.Sorted(slices.Values(wanted)), slices.Sorted(slices.Values(bodies(read))))
			return read
		}
	}
}

func bodies(messages []*primitive.MessageExt) (texts []string) {
	for _, message := range messages {
		texts = append(texts, string(message.Body))
	}
	return texts
}

func same(expected, found []string) {
	if !slices.Equal(expected, found) {
		panic(fmt.Sprintf("expected %.40q, found %.40q", expected, found))
	}
}
