//! Mistakes on the command line, which are refused before anything connects.

use crate::assert_fails;

#[test]
fn options_that_do_not_fit_together_are_refused() {
    for (arguments, expected) in [
        ("small mirrored", "needs --consumer-broker"),
        ("small --queue q --fill", "only backlog and spill"),
        ("backlog --queue q --drain", "--messages"),
        ("backlog --queue q", "--fill"),
        ("backlog --fill", "--queue"),
        ("mirrored-lockstep", "needs --consumer-broker"),
        ("small --pid lebre=1", "no --broker does"),
        ("small --seconds nan", "expected seconds"),
    ] {
        assert_fails(&format!("{arguments} --broker amqp://127.0.0.1:0"), expected);
    }
}

#[test]
fn no_complaint_shows_a_password() {
    for (arguments, expected) in [
        ("amqp://me:hunter2@127.0.0.1:0", "invalid value"),
        ("small --broker amqp://me:hunter2@127.0.0.1:port", "invalid port"),
        ("small --rounds=amqp://me:hunter2@127.0.0.1:0", "invalid value"),
        ("small --broker amqp://me:hunter2@127.0.0.1:0", "cannot connect"),
    ] {
        assert!(!assert_fails(arguments, expected).contains("hunter2"), "{arguments}");
    }
}
