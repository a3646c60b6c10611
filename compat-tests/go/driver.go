package main

import (
	"context"
	"encoding/hex"
	"fmt"
	"reflect"
	"sync"
	"sync/atomic"
	"time"

	rocketmq "github.com/apache/rocketmq-clients/golang/v5"
	"github.com/apache/rocketmq-clients/golang/v5/credentials"
	schema "github.com/apache/rocketmq-clients/golang/v5/protocol/v2"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protodesc"
	"google.golang.org/protobuf/reflect/protoreflect"
)

// A driver keeps what later requests name by number.
type driver struct {
	clients      table[client]
	deliveries   table[*rocketmq.MessageView]
	transactions table[rocketmq.Transaction]
	calls        table[chan string]
}

type client interface {
	Start() error
	GracefulStop() error
}

func (d *driver) perform(r request) (object, error) {
	ctx, done := context.Background(), object{}
	producer := func() rocketmq.Producer { return d.clients.get(r.Client).(rocketmq.Producer) }
	consumer := func() rocketmq.SimpleConsumer {
		return d.clients.get(r.Client).(rocketmq.SimpleConsumer)
	}
	invisible := time.Duration(r.InvisibleS) * time.Second

	switch r.Op {
	case "descriptors":
		return descriptors(
			schema.File_apache_rocketmq_v2_definition_proto,
			schema.File_apache_rocketmq_v2_service_proto,
		)
	case "producer":
		return done, d.start(r, d.newProducer)
	case "simple_consumer":
		return done, d.start(r, newSimpleConsumer)
	case "push_consumer":
		return done, d.start(r, d.newPushConsumer)
	case "close":
		return done, d.clients.get(r.Client).GracefulStop()
	case "send":
		return d.send(ctx, producer(), r)
	case "commit":
		return done, d.transactions.get(r.Transaction).Commit()
	case "rollback":
		return done, d.transactions.get(r.Transaction).RollBack()
	case "recall":
		id, err := producer().Recall(ctx, r.Topic, r.RecallHandle)
		return object{"id": id}, err
	case "receive":
		views, err := consumer().Receive(ctx, r.Max, invisible)
		// Only this client shows an empty poll's status to its application.
		status, ok := rocketmq.AsErrRpcStatus(err)
		if ok && status.Code == int32(schema.Code_MESSAGE_NOT_FOUND) {
			err = nil
		}
		deliveries := []object{}
		for _, view := range views {
			deliveries = append(deliveries, d.delivery(view))
		}
		return object{"deliveries": deliveries}, err
	case "ack":
		return done, consumer().Ack(ctx, d.deliveries.get(r.Delivery))
	case "change_invisible":
		return done, consumer().ChangeInvisibleDuration(d.deliveries.get(r.Delivery), invisible)
	case "answer":
		d.calls.get(r.Call) <- r.Answer
		return done, nil
	default:
		return nil, fmt.Errorf("unsupported: %s", r.Op)
	}
}

func (d *driver) start(r request, create func(request) (client, error)) error {
	created, err := create(r)
	if err != nil {
		return err
	}
	d.clients.put(r.Client, created)
	return created.Start()
}

func (d *driver) newProducer(r request) (client, error) {
	resolutions := map[string]rocketmq.TransactionResolution{
		"commit": rocketmq.COMMIT, "rollback": rocketmq.ROLLBACK, "unknown": rocketmq.UNKNOWN,
	}
	check := func(view *rocketmq.MessageView) rocketmq.TransactionResolution {
		return resolutions[d.call(r.Client, view)]
	}
	return rocketmq.NewProducer(
		config(r),
		rocketmq.WithTopics(r.Topic),
		rocketmq.WithTransactionChecker(&rocketmq.TransactionChecker{Check: check}),
	)
}

func newSimpleConsumer(r request) (client, error) {
	return rocketmq.NewSimpleConsumer(
		config(r),
		rocketmq.WithSimpleSubscriptionExpressions(subscription(r)),
		rocketmq.WithSimpleAwaitDuration(time.Duration(r.WaitS)*time.Second),
	)
}

func (d *driver) newPushConsumer(r request) (client, error) {
	consume := func(view *rocketmq.MessageView) rocketmq.ConsumerResult {
		if d.call(r.Client, view) == "success" {
			return rocketmq.SUCCESS
		}
		return rocketmq.FAILURE
	}
	return rocketmq.NewPushConsumer(
		config(r),
		rocketmq.WithPushSubscriptionExpressions(subscription(r)),
		rocketmq.WithPushMessageListener(&rocketmq.FuncMessageListener{Consume: consume}),
	)
}

func (d *driver) send(ctx context.Context, producer rocketmq.Producer, r request) (object, error) {
	message, err := r.Message.toClient()
	if err != nil {
		return nil, err
	}
	result := object{}
	var receipts []*rocketmq.SendReceipt
	if r.Transactional {
		transaction := producer.BeginTransaction()
		result["transaction"] = d.transactions.add(transaction)
		receipts, err = producer.SendWithTransaction(ctx, message, transaction)
	} else {
		receipts, err = producer.Send(ctx, message)
	}
	if err != nil {
		return nil, err
	}
	result["id"] = receipts[0].MessageID
	if handle := receipts[0].RecallHandle; handle != "" {
		result["recall_handle"] = handle
	}
	return result, nil
}

// call shows the message to the test, and waits for its answer.
func (d *driver) call(client int64, view *rocketmq.MessageView) string {
	answer := make(chan string, 1)
	write(object{"call": d.calls.add(answer), "client": client, "delivery": d.delivery(view)})
	return <-answer
}

func (d *driver) delivery(view *rocketmq.MessageView) object {
	return object{
		"index":      d.deliveries.add(view),
		"id":         view.GetMessageId(),
		"attempt":    view.GetDeliveryAttempt(),
		"born_at_ms": view.GetBornTimestamp().UnixMilli(),
		"born_host":  view.GetBornHost(),
		// The client checks the digest, but exports no getter for what it found.
		"corrupted": reflect.ValueOf(view).Elem().FieldByName("corrupted").Bool(),
		"message":   messageOf(view),
	}
}

func config(r request) *rocketmq.Config {
	return &rocketmq.Config{
		Endpoint:      r.Endpoints,
		NameSpace:     r.Namespace,
		ConsumerGroup: r.Group,
		Credentials:   &credentials.SessionCredentials{AccessKey: r.AccessKey, AccessSecret: r.Secret},
	}
}

func subscription(r request) map[string]*rocketmq.FilterExpression {
	kind := rocketmq.TAG
	if r.FilterType == "sql" {
		kind = rocketmq.SQL92
	}
	filter := rocketmq.NewFilterExpressionWithType(r.Filter, kind)
	return map[string]*rocketmq.FilterExpression{r.Topic: filter}
}

func descriptors(files ...protoreflect.FileDescriptor) (object, error) {
	var encoded []string
	for _, file := range files {
		bytes, err := proto.Marshal(protodesc.ToFileDescriptorProto(file))
		if err != nil {
			return nil, err
		}
		encoded = append(encoded, hex.EncodeToString(bytes))
	}
	return object{"files": encoded}, nil
}

// A table is a map by number, for any goroutine.
type table[T any] struct {
	values sync.Map
	last   atomic.Int64
}

func (t *table[T]) add(value T) int64 {
	number := t.last.Add(1)
	t.put(number, value)
	return number
}

func (t *table[T]) put(number int64, value T) { t.values.Store(number, value) }

func (t *table[T]) get(number int64) T {
	value, _ := t.values.Load(number)
	return value.(T)
}
