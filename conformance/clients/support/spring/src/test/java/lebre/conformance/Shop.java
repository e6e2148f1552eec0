package lebre.conformance;

import java.util.List;
import java.util.Map;
import java.util.concurrent.BlockingQueue;
import java.util.concurrent.LinkedBlockingQueue;
import org.springframework.amqp.AmqpRejectAndDontRequeueException;
import org.springframework.amqp.core.AnonymousQueue;
import org.springframework.amqp.core.BindingBuilder;
import org.springframework.amqp.core.Declarables;
import org.springframework.amqp.core.Message;
import org.springframework.amqp.core.Queue;
import org.springframework.amqp.core.QueueBuilder;
import org.springframework.amqp.core.TopicExchange;
import org.springframework.amqp.rabbit.annotation.EnableRabbit;
import org.springframework.amqp.rabbit.annotation.RabbitListener;
import org.springframework.amqp.rabbit.config.SimpleRabbitListenerContainerFactory;
import org.springframework.amqp.rabbit.connection.CachingConnectionFactory;
import org.springframework.amqp.rabbit.connection.ConnectionFactory;
import org.springframework.amqp.rabbit.core.RabbitAdmin;
import org.springframework.amqp.rabbit.core.RabbitTemplate;
import org.springframework.amqp.support.AmqpHeaders;
import org.springframework.context.annotation.Bean;
import org.springframework.context.annotation.Configuration;
import org.springframework.messaging.handler.annotation.Header;

/** The application under test. Its listeners hand what they receive to the tests. */
@Configuration(proxyBeanMethods = false)
@EnableRabbit
class Shop {
  static final int RETRY_DELAY_MS = 300;
  static final int PAYMENT_ATTEMPTS = 3;

  final BlockingQueue<String> orders = new LinkedBlockingQueue<>();
  final BlockingQueue<String> news = new LinkedBlockingQueue<>();
  final BlockingQueue<Message> paymentAttempts = new LinkedBlockingQueue<>();

  @RabbitListener(id = "orders", queues = "orders")
  void takeOrder(String order) {
    orders.add(order);
  }

  @RabbitListener(queues = "#{newsQueue.name}")
  void readNews(String item) {
    news.add(item);
  }

  @RabbitListener(queues = "payments")
  void pay(Message payment) {
    paymentAttempts.add(payment);
    List<Map<String, ?>> deaths = payment.getMessageProperties().getXDeathHeader();
    long failures = deaths == null ? 0 : (Long) deaths.get(0).get("count");
    if (failures + 1 < PAYMENT_ATTEMPTS) {
      throw new AmqpRejectAndDontRequeueException("the bank is busy");
    }
  }

  @RabbitListener(queues = "quotes")
  String quote(String item, @Header(AmqpHeaders.REPLY_TO) String replyTo) {
    return item + " costs " + item.length() + ", says " + replyTo;
  }

  @Bean
  Queue newsQueue() {
    return new AnonymousQueue();
  }

  @Bean
  Declarables topology(Queue newsQueue) {
    var shop = new TopicExchange("shop");
    var orderQueue = QueueBuilder.durable("orders").quorum().build();
    var payments =
        QueueBuilder.durable("payments")
            .deadLetterExchange("")
            .deadLetterRoutingKey("payments.wait")
            .build();
    var waitingPayments =
        QueueBuilder.durable("payments.wait")
            .ttl(RETRY_DELAY_MS)
            .deadLetterExchange("shop")
            .deadLetterRoutingKey("payment")
            .build();
    var counter =
        QueueBuilder.durable("counter")
            .maxLength(1L)
            .overflow(QueueBuilder.Overflow.rejectPublish)
            .build();
    return new Declarables(
        shop,
        orderQueue,
        payments,
        waitingPayments,
        counter,
        QueueBuilder.durable("quotes").build(),
        BindingBuilder.bind(orderQueue).to(shop).with("order.*"),
        BindingBuilder.bind(newsQueue).to(shop).with("news.#"),
        BindingBuilder.bind(payments).to(shop).with("payment"));
  }

  @Bean
  CachingConnectionFactory connectionFactory(Broker broker) {
    var client = broker.connectionFactory();
    client.setAutomaticRecoveryEnabled(false); // Spring has its own
    var factory = new CachingConnectionFactory(client);
    factory.setPublisherConfirmType(CachingConnectionFactory.ConfirmType.CORRELATED);
    factory.setPublisherReturns(true);
    return factory;
  }

  @Bean
  RabbitAdmin admin(ConnectionFactory connections) {
    return new RabbitAdmin(connections);
  }

  @Bean
  RabbitTemplate template(ConnectionFactory connections) {
    var template = new RabbitTemplate(connections);
    template.setMandatory(true);
    template.setReplyTimeout(20_000);
    return template;
  }

  @Bean
  SimpleRabbitListenerContainerFactory rabbitListenerContainerFactory(
      ConnectionFactory connections) {
    var factory = new SimpleRabbitListenerContainerFactory();
    factory.setConnectionFactory(connections);
    factory.setPrefetchCount(10);
    factory.setRecoveryInterval(200L);
    return factory;
  }
}
