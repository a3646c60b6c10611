// Drives the official Go client. The protocol is in ../README.md.
package main

import (
	"encoding/hex"
	"encoding/json"
	"errors"
	"io"
	"log"
	"os"
	"sync"
	"time"

	rocketmq "github.com/apache/rocketmq-clients/golang/v5"
)

type object = map[string]any

// A request has the fields of every operation.
type request struct {
	ID            int64
	Op            string
	Client        int64
	Endpoints     string
	AccessKey     string `json:"access_key"`
	Secret        string
	Namespace     string
	Topic         string
	Group         string
	Filter        string
	FilterType    string `json:"filter_type"`
	WaitS         int64  `json:"wait_s"`
	Message       message
	Transactional bool
	Transaction   int64
	RecallHandle  string `json:"recall_handle"`
	Max           int32
	InvisibleS    int64 `json:"invisible_s"`
	Delivery      int64
	Call          int64
	Answer        string
}

type message struct {
	Topic        string            `json:"topic"`
	Body         string            `json:"body"`
	Tag          *string           `json:"tag"`
	Keys         []string          `json:"keys"`
	Properties   map[string]string `json:"properties"`
	MessageGroup *string           `json:"message_group"`
	DeliverAtMs  *int64            `json:"deliver_at_ms"`
}

var output sync.Mutex

func main() {
	var d driver
	input := json.NewDecoder(os.Stdin)
	for {
		var r request
		if err := input.Decode(&r); errors.Is(err, io.EOF) {
			return
		} else if err != nil {
			log.Fatal(err)
		}
		go func() { write(object{"id": r.ID, "reply": reply(d.perform(r))}) }()
	}
}

func reply(result object, err error) object {
	if err == nil {
		return object{"Ok": result}
	}
	refusal := object{"text": err.Error()}
	if status, ok := rocketmq.AsErrRpcStatus(err); ok {
		refusal["code"] = status.Code
	}
	return object{"Err": refusal}
}

func write(line object) {
	output.Lock()
	defer output.Unlock()
	if err := json.NewEncoder(os.Stdout).Encode(line); err != nil {
		log.Fatal(err)
	}
}

func (m message) toClient() (*rocketmq.Message, error) {
	body, err := hex.DecodeString(m.Body)
	if err != nil {
		return nil, err
	}
	result := &rocketmq.Message{Topic: m.Topic, Body: body, Tag: m.Tag}
	result.SetKeys(m.Keys...)
	for name, value := range m.Properties {
		result.AddProperty(name, value)
	}
	if m.MessageGroup != nil {
		result.SetMessageGroup(*m.MessageGroup)
	}
	if m.DeliverAtMs != nil {
		result.SetDelayTimestamp(time.UnixMilli(*m.DeliverAtMs))
	}
	return result, nil
}

func messageOf(view *rocketmq.MessageView) message {
	result := message{
		Topic:        view.GetTopic(),
		Body:         hex.EncodeToString(view.GetBody()),
		Tag:          view.GetTag(),
		Keys:         append([]string{}, view.GetKeys()...),
		Properties:   view.GetProperties(),
		MessageGroup: view.GetMessageGroup(),
	}
	if result.Properties == nil {
		result.Properties = map[string]string{}
	}
	if due := view.GetDeliveryTimestamp(); due != nil {
		milliseconds := due.UnixMilli()
		result.DeliverAtMs = &milliseconds
	}
	return result
}
