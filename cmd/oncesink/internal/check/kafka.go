package check

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"oncesink/consumer/fetch"
	"oncesink/internal/kafka"
	"oncesink/internal/ui"
)

// kafkaTimeout allows for a new cluster, which makes its offsets topic on the first question about a group.
const kafkaTimeout = 20 * time.Second

func (c *checker) checkKafka(ctx context.Context, reader *fetch.Reader) {
	on := c.on("kafka")
	if !on.passes(reader.Ping(ctx)) {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, kafkaTimeout)
	defer cancel()
	all, err := kadm.NewClient(reader.Client()).ListTopics(ctx)
	if !on.passes(kafka.Explain(err)) {
		return
	}
	c.reader, c.topics = reader, all.Names()
	on.ok("the brokers answer")

	// A heartbeat needs the same right as a join, and from a stranger it changes nothing.
	group := c.cfg.Kafka.Group
	beat := kmsg.NewPtrHeartbeatRequest()
	beat.Group, beat.MemberID, beat.Generation = group, "oncesink-check", -1
	answer, err := beat.RequestWith(ctx, reader.Client())
	switch {
	case errors.Is(err, kerr.GroupAuthorizationFailed), err == nil && answer.ErrorCode == kerr.GroupAuthorizationFailed.Code:
		on.add(Failure, aclFix("Read", "--group", group), "the user may not join the group %s", group)
	case on.passes(kafka.Explain(err)):
		on.ok("the user may join the group %s", group)
	}
}

func aclFix(operation, flag, name string) string {
	return "kafka-acls.sh --bootstrap-server BROKER --add --allow-principal User:NAME --operation " + operation + " " + flag + " " + name
}

// checkTopic reports whether a topic exists and the user may do to it what oncesink does.
func (c *checker) checkTopic(ctx context.Context, on subject, name string, operation kmsg.ACLOperation) bool {
	right, verb := "Read", "read"
	if operation == kmsg.ACLOperationWrite {
		right, verb = "Write", "write to"
	}
	ctx, cancel := context.WithTimeout(ctx, kafkaTimeout)
	defer cancel()
	req := kmsg.NewPtrMetadataRequest()
	req.Topics, req.IncludeTopicAuthorizedOperations = []kmsg.MetadataRequestTopic{{Topic: &name}}, true
	answer, err := req.RequestWith(ctx, c.reader.Client())
	topic := kmsg.MetadataResponseTopic{ErrorCode: kerr.UnknownTopicOrPartition.Code}
	if err == nil && len(answer.Topics) == 1 {
		topic = answer.Topics[0]
	}
	if err == nil {
		err = kerr.ErrorForCode(topic.ErrorCode)
	}
	// Brokers that do not tell give no operations at all.
	allowed := kadm.DecodeACLOperations(topic.AuthorizedOperations)
	switch {
	case errors.Is(err, kerr.UnknownTopicOrPartition):
		on.add(Failure, "kafka-topics.sh --bootstrap-server BROKER --create --topic "+name, "the topic %s does not exist; check its name, or create it", name)
	case errors.Is(err, kerr.TopicAuthorizationFailed), err == nil && len(allowed) > 0 && !slices.Contains(allowed, operation):
		on.add(Failure, aclFix(right, "--topic", name), "the user may not %s the topic %s", verb, name)
	case on.passes(kafka.Explain(err)):
		on.ok("the user may %s the topic %s, which has %s", verb, name, ui.Plural(len(topic.Partitions), "partition"))
		return true
	}
	return false
}
