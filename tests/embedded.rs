//! The broker as a library, with a real client.

use std::net::TcpStream;

use lapin::options::{BasicGetOptions, BasicPublishOptions, QueueDeclareOptions};
use lapin::{BasicProperties, Connection, ConnectionProperties};
use lebre_broker::Embedded;

#[tokio::test]
async fn it_serves_a_client_until_it_is_dropped() -> anyhow::Result<()> {
    let broker = Embedded::start()?;
    let connection = Connection::connect(&broker.url(), ConnectionProperties::default()).await?;
    let channel = connection.create_channel().await?;
    channel
        .queue_declare(
            "q".into(),
            QueueDeclareOptions::default(),
            lapin::types::FieldTable::default(),
        )
        .await?;
    channel
        .basic_publish(
            "".into(),
            "q".into(),
            BasicPublishOptions::default(),
            b"hello",
            BasicProperties::default(),
        )
        .await?;
    let message = channel.basic_get("q".into(), BasicGetOptions::default()).await?;
    assert_eq!(message.unwrap().data, b"hello");

    connection.close(200, "".into()).await?;
    let address = broker.address();
    drop(broker);
    assert!(TcpStream::connect(address).is_err());
    Ok(())
}
