// The broker words its refusals as RabbitMQ does, since programs match on them. People need sentences.

const TERMS: [RegExp, string][] = [
  [/^Not Found$/, "It does not exist, or not any more."],
  [/^vhost_not_found$/, "The vhost does not exist, or not any more."],
  [/^exchange_not_found$/, "The exchange does not exist, or not any more."],
  [/^user_not_found$/, "The user does not exist, or not any more."],
  [/^vhost_or_user_not_found$/, "The vhost or the user does not exist, or not any more."],
  [/^(Validation failed\s+|\d{3} [A-Z_]+ - |(not_json|not_base64|tags_not_present): )/, ""],
  [/routing_key_but_no_dlx_defined/, "it needs a dead-letter exchange"],
  [/no policy provided/, "A policy needs at least one setting."],
  [/\{value_negative,(-\d+)\}/, "$1 is below zero"],
  [/\{value_zero,0\}/, "it must be above zero"],
  [/\{(?:value_too_large|max_value_exceeded),(\d+)\}/, "$1 is too large"],
  [/\{unacceptable_type,(\w+)\}/, "it cannot be of the type $1"],
  [/\{unacceptable_type_in_header,"(\w+)",\w+\}/, "the header $1 must be a list"],
  [/(\{leftover_string,".*"\}|no_integer)$/, "it must be a whole number"],
  [/: invalid_max_age\s*$/, ": it must be a number and a unit, such as 7D"],
  [/: invalid_[a-z_]+\s*$/, ": it is none of the values that it can have"],
  [/: "([^"]+)"\s*$/, ": $1"],
];

export function inWords(reason: string): string {
  return TERMS.reduce((text, [term, words]) => text.replace(term, words), reason).trim();
}
