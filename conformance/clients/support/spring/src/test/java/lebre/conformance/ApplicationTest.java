package lebre.conformance;

import static java.nio.charset.StandardCharsets.UTF_8;
import static java.util.concurrent.TimeUnit.NANOSECONDS;
import static java.util.concurrent.TimeUnit.SECONDS;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertFalse;
import static org.junit.jupiter.api.Assertions.assertInstanceOf;
import static org.junit.jupiter.api.Assertions.assertNotEquals;
import static org.junit.jupiter.api.Assertions.assertNotNull;
import static org.junit.jupiter.api.Assertions.assertNull;
import static org.junit.jupiter.api.Assertions.assertTrue;

import com.rabbitmq.client.Delivery;
import com.rabbitmq.client.MessageProperties;
import com.rabbitmq.client.Recoverable;
import com.rabbitmq.client.RecoveryListener;
import java.nio.file.Path;
import java.util.Date;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.concurrent.BlockingQueue;
import java.util.concurrent.Callable;
import java.util.concurrent.LinkedBlockingQueue;
import java.util.stream.IntStream;
import org.junit.jupiter.api.AfterAll;
import org.junit.jupiter.api.AfterEach;
import org.junit.jupiter.api.BeforeAll;
import org.junit.jupiter.api.BeforeEach;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.Timeout;
import org.junit.jupiter.api.io.TempDir;
import org.springframework.amqp.rabbit.AsyncRabbitTemplate;
import org.springframework.amqp.rabbit.connection.CorrelationData;
import org.springframework.amqp.rabbit.core.RabbitAdmin;
import org.springframework.amqp.rabbit.core.RabbitTemplate;
import org.springframework.amqp.rabbit.listener.RabbitListenerEndpointRegistry;
import org.springframework.context.annotation.AnnotationConfigApplicationContext;

@Timeout(120)
class ApplicationTest {
  private static final int PATIENCE_SECONDS = 20;

  private static Broker broker;

  private AnnotationConfigApplicationContext context;
  private Shop shop;
  private RabbitTemplate template;

  @BeforeAll
  static void startBroker(@TempDir Path folder) throws Exception {
    broker = new Broker(folder);
    broker.start();
  }

  @AfterAll
  static void stopBroker() throws Exception {
    broker.stop();
  }

  @BeforeEach
  void openShop() {
    context = new AnnotationConfigApplicationContext();
    context.registerBean(Broker.class, () -> broker);
    context.register(Shop.class);
    context.refresh();
    shop = context.getBean(Shop.class);
    template = context.getBean(RabbitTemplate.class);
  }

  @AfterEach
  void closeShop() {
    context.close();
  }

  @Test
  void aListenerGetsEveryMessageInOrder() throws Exception {
    var orders = IntStream.range(0, 200).mapToObj(number -> "order " + number).toList();
    template.invoke(
        oneChannel -> {
          orders.forEach(order -> oneChannel.convertAndSend("shop", "order.new", order));
          return null;
        });
    for (String order : orders) {
      assertEquals(order, next(shop.orders));
    }
  }

  @Test
  void aRoutedMessageIsConfirmed() throws Exception {
    var sent = send("shop", "order.new", "carrots");
    assertTrue(isAcked(sent));
    assertNull(sent.getReturned());
    assertEquals("carrots", next(shop.orders));
  }

  @Test
  void anUnroutableMessageIsReturnedAndThenConfirmed() throws Exception {
    var sent = send("shop", "nowhere", "lost");
    assertTrue(isAcked(sent));
    var returned = sent.getReturned();
    assertEquals(312, returned.getReplyCode());
    assertEquals("NO_ROUTE", returned.getReplyText());
    assertEquals("nowhere", returned.getRoutingKey());
    assertEquals("lost", new String(returned.getMessage().getBody(), UTF_8));
  }

  @Test
  void aFullQueueOrAMissingExchangeIsNotConfirmed() throws Exception {
    assertTrue(isAcked(send("", "counter", "first")));
    assertFalse(isAcked(send("", "counter", "second")));
    assertFalse(isAcked(send("missing", "", "lost")));
  }

  @Test
  void aFailedMessageIsRetriedThroughADeadLetterQueue() throws Exception {
    long start = System.nanoTime();
    template.convertAndSend("shop", "payment", "ten coins");
    assertNull(next(shop.paymentAttempts).getMessageProperties().getXDeathHeader());

    for (long failures = 1; failures < Shop.PAYMENT_ATTEMPTS; failures++) {
      var retry = next(shop.paymentAttempts);
      long elapsedMs = NANOSECONDS.toMillis(System.nanoTime() - start);
      assertTrue(elapsedMs >= failures * Shop.RETRY_DELAY_MS, "retried after " + elapsedMs + " ms");
      assertEquals("ten coins", new String(retry.getBody(), UTF_8));

      var properties = retry.getMessageProperties();
      assertEquals(
          List.of(
              death("payments.wait", "expired", "", "payments.wait", failures),
              death("payments", "rejected", "shop", "payment", failures)),
          properties.getXDeathHeader().stream().map(ApplicationTest::withoutTime).toList());
      assertEquals("payments", properties.getHeaders().get("x-first-death-queue"));
      assertEquals("expired", properties.getHeaders().get("x-last-death-reason"));
    }
  }

  @Test
  void aRequestIsAnsweredByDirectReplyTo() {
    var reply = (String) template.convertSendAndReceive("quotes", "hay");
    assertNotNull(reply, "no reply came");
    assertTrue(reply.startsWith("hay costs 3, says amq.rabbitmq.reply-to."), reply);
  }

  @Test
  void concurrentRequestsGetTheirOwnReplies() throws Exception {
    var async = new AsyncRabbitTemplate(template);
    async.start();
    try {
      var items = IntStream.rangeClosed(1, 20).mapToObj("x"::repeat).toList();
      var replies =
          items.stream().map(item -> async.<String>convertSendAndReceive("quotes", item)).toList();
      for (int index = 0; index < items.size(); index++) {
        String reply = replies.get(index).get(PATIENCE_SECONDS, SECONDS);
        assertTrue(reply.startsWith(items.get(index) + " costs " + (index + 1) + ","), reply);
      }
    } finally {
      async.stop();
    }
  }

  @Test
  void springRecoversFromARestart() throws Exception {
    var listeners = context.getBean(RabbitListenerEndpointRegistry.class);
    listeners.getListenerContainer("orders").stop();
    assertTrue(isAcked(send("shop", "order.new", "before")));

    broker.restart();

    var admin = context.getBean(RabbitAdmin.class);
    waitUntil("a listener is back", () -> admin.getQueueInfo("payments").getConsumerCount() == 1);
    // The anonymous queue died with its connection, so Spring must declare and bind it again.
    waitUntil(
        "news is routed",
        () -> {
          var sent = send("shop", "news.today", "open again");
          return isAcked(sent) && sent.getReturned() == null;
        });
    assertEquals("open again", next(shop.news));

    listeners.getListenerContainer("orders").start();
    assertTrue(isAcked(send("shop", "order.new", "after")));
    assertEquals("before", next(shop.orders));
    assertEquals("after", next(shop.orders));
  }

  @Test
  void thePlainClientRecoversFromARestart() throws Exception {
    var factory = broker.connectionFactory();
    factory.setNetworkRecoveryInterval(200);
    try (var connection = factory.newConnection()) {
      var recoveries = recoveriesOf((Recoverable) connection);
      var work = new LinkedBlockingQueue<Delivery>();
      var copies = new LinkedBlockingQueue<Delivery>();
      var channel = connection.createChannel();
      channel.confirmSelect();
      channel.exchangeDeclare("plain", "fanout");
      channel.queueDeclare("work", true, false, false, null);
      channel.queueBind("work", "plain", "");
      String temporary = channel.queueDeclare().getQueue();
      channel.queueBind(temporary, "plain", "");
      channel.basicConsume("work", false, (tag, delivery) -> work.add(delivery), tag -> {});
      channel.basicConsume(temporary, true, (tag, delivery) -> copies.add(delivery), tag -> {});

      var persistent = MessageProperties.PERSISTENT_TEXT_PLAIN;
      channel.basicPublish("plain", "", persistent, "unacked".getBytes(UTF_8));
      channel.waitForConfirmsOrDie(SECONDS.toMillis(PATIENCE_SECONDS));
      var first = next(work);
      assertFalse(first.getEnvelope().isRedeliver());
      assertEquals("unacked", text(next(copies)));

      broker.restart();
      next(recoveries);

      var again = next(work);
      assertEquals("unacked", text(again));
      assertTrue(again.getEnvelope().isRedeliver());
      assertNotEquals(first.getEnvelope().getDeliveryTag(), again.getEnvelope().getDeliveryTag());
      channel.basicAck(again.getEnvelope().getDeliveryTag(), false);

      channel.basicPublish("plain", "", persistent, "after".getBytes(UTF_8));
      channel.waitForConfirmsOrDie(SECONDS.toMillis(PATIENCE_SECONDS));
      assertEquals("after", text(next(work)));
      assertEquals("after", text(next(copies)));
    }
  }

  private CorrelationData send(String exchange, String key, String text) {
    var correlation = new CorrelationData();
    template.convertAndSend(exchange, key, text, correlation);
    return correlation;
  }

  private static boolean isAcked(CorrelationData sent) throws Exception {
    return sent.getFuture().get(PATIENCE_SECONDS, SECONDS).ack();
  }

  private static Map<String, ?> death(
      String queue, String reason, String exchange, String key, long count) {
    return Map.of(
        "queue", queue,
        "reason", reason,
        "exchange", exchange,
        "routing-keys", List.of(key),
        "count", count);
  }

  private static Map<String, ?> withoutTime(Map<String, ?> death) {
    var rest = new HashMap<String, Object>(death);
    assertInstanceOf(Date.class, rest.remove("time"));
    return rest;
  }

  private static BlockingQueue<Recoverable> recoveriesOf(Recoverable connection) {
    var recoveries = new LinkedBlockingQueue<Recoverable>();
    connection.addRecoveryListener(
        new RecoveryListener() {
          @Override
          public void handleRecovery(Recoverable recovered) {
            recoveries.add(recovered);
          }

          @Override
          public void handleRecoveryStarted(Recoverable recovering) {}
        });
    return recoveries;
  }

  private static String text(Delivery delivery) {
    return new String(delivery.getBody(), UTF_8);
  }

  private static <T> T next(BlockingQueue<T> queue) throws InterruptedException {
    T item = queue.poll(PATIENCE_SECONDS, SECONDS);
    assertNotNull(item, "nothing arrived");
    return item;
  }

  private static void waitUntil(String what, Callable<Boolean> condition) throws Exception {
    long deadline = System.nanoTime() + SECONDS.toNanos(PATIENCE_SECONDS);
    while (!condition.call()) {
      assertTrue(System.nanoTime() < deadline, "timed out waiting until " + what);
      Thread.sleep(20);
    }
  }
}
