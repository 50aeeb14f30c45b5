//! SNS's filter policy language.

use crate::*;
use serde_json::json;

fn delivers(
    subscribe: impl FnOnce(Subscription) -> Result<Subscription>,
    message: Message,
) -> bool {
    let [queue] = queues(["q"]);
    let topic = topic_of("t", [subscribe(Subscription::new(&queue)).unwrap()]);
    topic.publish(message).unwrap().delivered() == 1
}

fn body_matches(policy: &str, body: &str) -> bool {
    delivers(|it| it.body_filter_policy(policy), body.into())
}

fn attributes_match(policy: &str, attributes: &[(&str, Attribute)]) -> bool {
    let add = |message: Message, (name, value): &(&str, Attribute)| message.attribute(name, value);
    delivers(|it| it.filter_policy(policy), attributes.iter().fold("body".into(), add))
}

fn refusal(policy: &str) -> Option<String> {
    match Subscription::new(Queue::new("q").unwrap()).body_filter_policy(policy) {
        Ok(_) => None,
        Err(Error::InvalidPolicy { problem, .. }) => Some(problem),
        Err(other) => panic!("{other:?}"),
    }
}

#[test]
fn each_condition_accepts_its_values_and_no_others() {
    let cases = json!([
        ["red", ["red", ["tan", "red"]], ["Red", "tan", 7, null, [], {}]],
        [70, [70, 70.0, 7e1], ["70", 7]],
        [true, [true], ["true", false, 1]],
        [null, [null], ["null", "", [], {}]],
        [{"prefix": "ba"}, ["ba", "bar"], ["Bar", "aba", 1]],
        [{"suffix": "ar"}, ["ar", "bar"], ["baR", "art"]],
        [{"prefix": {"equals-ignore-case": "BA"}}, ["bar"], ["aba"]],
        [{"equals-ignore-case": "Été"}, ["éTÉ"], ["ete", "étés"]],
        [{"wildcard": "img/*.png"}, ["img/.png", "img/a/b.png"], ["img/a.pngx", "ximg/a.png"]],
        [{"wildcard": "a*b*a"}, ["aba", "axbxa"], ["aa", "ab", "a"]],
        [{"wildcard": "a\\*\\\\"}, ["a*\\"], ["ab\\"]],
        [{"anything-but": "red"}, ["tan", ["red", "tan"], 7, "7", null], ["red", ["red"], [], {}]],
        [{"anything-but": [1, 2]}, [3, "1"], [1, 2.0]],
        [{"anything-but": {"prefix": "a"}}, ["ba"], ["ab"]],
        [{"anything-but": {"suffix": ["a", "b"]}}, ["ac"], ["ca", "cb"]],
        [{"anything-but": {"wildcard": "*x*"}}, ["abc"], ["axc"]],
        [{"anything-but": {"equals-ignore-case": "a"}}, ["b"], ["A"]],
        [{"numeric": ["=", 7]}, [7, [1, 7]], ["7", 8]],
        [{"numeric": ["<", 0]}, [-0.00001], [0]],
        [{"numeric": ["<=", 0]}, [0], [0.00001]],
        [{"numeric": [">=", 1]}, [1, 1e12], [0.5]],
        [{"numeric": [">", 1, "<=", 2]}, [1.5, 2], [1, 2.1]],
        [{"cidr": "192.0.2.0/28"}, ["192.0.2.15"], ["192.0.2.16", "192.0.2", "::1", 7]],
        [{"cidr": "2001:db8::/32"}, ["2001:db8::1"], ["2001:db9::1", "192.0.2.1"]],
        [{"cidr": "::/0"}, ["ffff::"], ["192.0.2.1"]],
        [{"exists": true}, ["", null, 7, ["a"]], [[], {}, {"a": 1}]],
        [{"exists": false}, [[], {}], ["", null, 7, ["a"]]],
    ]);
    for case in cases.as_array().unwrap() {
        let policy = json!({"k": [case[0]]}).to_string();
        for (values, expected) in [(&case[1], true), (&case[2], false)] {
            for value in values.as_array().unwrap() {
                let body = json!({"k": value}).to_string();
                assert_eq!(body_matches(&policy, &body), expected, "{policy} on {body}");
            }
        }
        let wants_absence = case[0] == json!({"exists": false});
        assert_eq!(body_matches(&policy, r#"{"other": 1}"#), wants_absence, "{policy}");
    }
}

#[test]
fn a_body_is_matched_through_nesting_dots_arrays_and_alternatives() {
    let both = r#"{"a": {"x": [1], "y": [2]}}"#;
    let either = r#"{"k": [0], "$or": [{"a": [1]}, {"b": {"$or": [{"c": [2]}, {"d": [3]}]}}]}"#;
    for (policy, body, expected) in [
        (r#"{"a": [1, 2], "b": [3]}"#, r#"{"a": 2, "b": 3, "c": 4}"#, true),
        (r#"{"a": [1, 2], "b": [3]}"#, r#"{"a": 2}"#, false),
        (r#"{"a": {"b": [1]}}"#, r#"{"a.b": 1}"#, true),
        (r#"{"a.b": [1]}"#, r#"{"a": {"b": 1}}"#, true),
        (r#"{"a": {"b": [1]}}"#, r#"{"a": [[{"b": [[1]]}]]}"#, true),
        (r#"{"a": {"b": [1]}}"#, r#"{"a": 1, "b": 1}"#, false),
        (r#"{"a": {"b": [{"exists": false}]}}"#, r#"{"c": 1}"#, true),
        (both, r#"{"a": [{"x": 0}, {"x": 1, "y": 2}]}"#, true),
        (both, r#"{"a": [{"x": 1}, {"y": 2}]}"#, false),
        (both, r#"{"a.x": 1, "a": {"y": 2}}"#, true),
        (either, r#"{"k": 0, "a": 1}"#, true),
        (either, r#"{"k": 0, "b": {"d": 3}}"#, true),
        (either, r#"{"k": 0}"#, false),
        (either, r#"{"a": 1}"#, false),
        (r#"{"a": [{"exists": false}]}"#, "not JSON", false),
        (r#"{"a": [1]}"#, r#"[{"a": 1}]"#, false),
        (" { } ", "not JSON", true),
        ("", "not JSON", true),
    ] {
        assert_eq!(body_matches(policy, body), expected, "{policy} on {body}");
    }
}

#[test]
fn attributes_are_matched_by_their_types() {
    let array = |json| Attribute::string(json).label("Array");
    assert!(attributes_match(r#"{"n": [70]}"#, &[("n", Attribute::number("7e1"))]));
    assert!(!attributes_match(r#"{"n": [70]}"#, &[("n", "70".into())]));
    assert!(attributes_match(r#"{"a.b": ["x\"y"]}"#, &[("a.b", "x\"y".into())]));
    assert!(attributes_match(r#"{"k": [true]}"#, &[("k", array(r#"["a", 1, true]"#))]));
    assert!(!attributes_match(r#"{"k": ["a"]}"#, &[("k", "a".into()), ("other", array("[a"))]));
    assert!(!attributes_match(r#"{"k": ["a"]}"#, &[("k", b"a".into())]));

    let absent = r#"{"k": [{"exists": false}]}"#;
    assert!(attributes_match(absent, &[("k", b"a".into()), ("other", 1.into())]));
    assert!(!attributes_match(absent, &[]));

    let nested = Subscription::new(Queue::new("q").unwrap()).filter_policy(r#"{"a": {"b": [1]}}"#);
    assert!(nested.unwrap_err().to_string().contains("does not support nested filter policy"));
}

#[test]
fn a_malformed_condition_is_refused_in_the_words_of_sns() {
    for (conditions, expected) in [
        ("1", r#""k" must be an object or an array"#),
        ("[]", "Empty arrays are not allowed"),
        ("{}", "Empty objects are not allowed"),
        ("[[1]]", "Match value must be String, number, true, false, or null"),
        (r#"[{"like":"a"}]"#, "Unrecognized match type like"),
        (r#"[{"prefix":"a","suffix":"b"}]"#, "Only one key allowed in match expression"),
        (r#"[{"suffix":1}]"#, "suffix match pattern must be a string"),
        (r#"[{"cidr":1}]"#, "prefix match pattern must be a string"),
        (r#"[{"exists":"true"}]"#, "exists match pattern must be either true or false."),
        (r#"[{"anything-but":{"cidr":"a"}}]"#, "Unsupported anything-but pattern: cidr"),
        (
            r#"[{"anything-but":[1,"a"]}]"#,
            "Value of anything-but must be all strings or all numbers",
        ),
        (r#"{"$or":[{"a":[1]}]}"#, "There must have at least 2 Objects in $or relationship."),
        (r#"[{"cidr":"a"}]"#, "Malformed CIDR, one '/' required"),
        (r#"[{"cidr":"a/b"}]"#, "Malformed CIDR, mask bits must be an integer"),
        (r#"[{"cidr":"a/8"}]"#, "Nonstandard IP address: a"),
        (r#"[{"numeric":[]}]"#, "Invalid member in numeric match: ]"),
        (r#"[{"numeric":[1]}]"#, "Invalid member in numeric match: 1"),
        (r#"[{"numeric":["!",1]}]"#, "Unrecognized numeric range operator: !"),
        (r#"[{"numeric":["=","1"]}]"#, "Value of equals must be numeric"),
        (r#"[{"numeric":[">"]}]"#, "Value of > must be numeric"),
        (r#"[{"numeric":[">",2e9]}]"#, "Value of > must be between -1e9 and 1e9"),
        (r#"[{"numeric":["<",1,">",0]}]"#, "Too many elements in numeric expression"),
        (r#"[{"numeric":[">",1,2]}]"#, "Bad value in numeric range: 2"),
        (r#"[{"numeric":[">",1,">",2]}]"#, "Bad numeric range operator: >"),
        (r#"[{"numeric":[">",1,"<",1]}]"#, "Bottom must be less than top"),
        (r#"[{"numeric":[">",1,"<",2,3]}]"#, "Too many terms in numeric range expression"),
        (r#"[{"wildcard":"a**"}]"#, "Consecutive wildcard characters at pos 1"),
        (r#"[{"wildcard":"*a*a*a*"}]"#, "A wildcard pattern can not have more than 3 wildcards"),
    ] {
        let problem = refusal(&format!(r#"{{"k":{conditions}}}"#)).unwrap();
        assert_eq!(problem.lines().next(), Some(expected));
    }
    assert!(refusal("[1]").unwrap().starts_with("Filter is not an object"));
    assert!(refusal("{").unwrap().starts_with("failed to parse JSON. "));
    assert!(refusal(&r#"{"a":"#.repeat(10_000)).unwrap().starts_with("failed to parse JSON. "));
    assert_eq!(
        refusal(r#"{ "k": [ ] }"#).unwrap(),
        "Empty arrays are not allowed\n at [Source: (String)\"{\"k\":[]}\"; line: 1, column: 8]"
    );
}

#[test]
fn a_policy_is_accepted_up_to_each_limit() {
    let numbers = |count| Vec::from_iter(0..count);
    let check = |policy: serde_json::Value| refusal(&policy.to_string());
    let too_complex = Some("Filter policy is too complex".to_owned());
    assert_eq!(check(json!({"a": numbers(150)})), None);
    assert_eq!(check(json!({"a": numbers(151)})), too_complex);
    assert_eq!(check(json!({"a": numbers(5), "b": {"c": numbers(15)}})), None);
    assert_eq!(check(json!({"a": numbers(5), "b": {"c": numbers(16)}})), too_complex);
    assert_eq!(check(json!({"$or": [{"a": numbers(75)}, {"b": numbers(75)}]})), None);
    assert_eq!(check(json!({"$or": [{"a": numbers(75)}, {"b": numbers(76)}]})), too_complex);

    assert_eq!(check(json!({"n": {"a": [1], "b": [1], "c": [1]}, "d": [1], "e": [1]})), None);
    let six = json!({"$or": [{"a": [1], "b": [1], "c": [1]}, {"a": [2], "b": [2], "c": [2]}]});
    assert_eq!(check(six).unwrap(), "Filter policy can not have more than 5 keys");

    assert_eq!(check(json!({"a": vec![json!({"wildcard": "a*"}); 10]})), None);
    assert!(check(json!({"a": vec![json!({"wildcard": "a*"}); 11]})).unwrap().contains("wildcard"));
    assert!(check(json!({"a": ["x".repeat(256 * 1024)]})).unwrap().contains("256 KB"));
}

/// Each of these takes billions of steps if the work is the product of the two sizes.
#[test]
fn a_large_policy_can_be_tested_against_a_large_body() {
    let dotted = json!({"k": {"a.".repeat(100_000): [1]}});
    assert!(!body_matches(&dotted.to_string(), &json!({"k": vec![json!({}); 50_000]}).to_string()));
    let excluding = json!({"k": [{"anything-but": {"equals-ignore-case": vec!["a"; 20_000]}}]});
    assert!(body_matches(&excluding.to_string(), &json!({"k": "B".repeat(200_000)}).to_string()));
}

/// Each of these takes billions of steps if every element is compared with the whole operand.
#[test]
fn a_large_operand_can_be_tested_against_a_large_array() {
    let matches = |condition, element: serde_json::Value, last| {
        let mut array = vec![element; 30_000];
        array.push(last);
        body_matches(&json!({"k": [condition]}).to_string(), &json!({"k": array}).to_string())
    };
    let numbers = json!({"anything-but": Vec::from_iter(0..40_000)});
    assert!(!matches(numbers.clone(), json!(39_999), json!(-0.0)));
    assert!(matches(numbers, json!(39_999), json!(0.5)));

    let words = json!(Vec::from_iter((10_000..40_000).map(|number| number.to_string())));
    let operators = ["prefix", "suffix", "equals-ignore-case", "wildcard"];
    for operand in operators.map(|it| json!({it: words})).into_iter().chain([words.clone()]) {
        let condition = json!({"anything-but": operand});
        assert!(!matches(condition.clone(), json!("39999"), json!("10000")));
        assert!(matches(condition, json!("39999"), json!("40000")));
    }

    let wildcard = json!({"wildcard": format!("*{}*", "ab".repeat(100_000))});
    assert!(!matches(wildcard, json!("ab"), json!("ba")));
}

#[test]
fn anything_but_a_list_matches_what_none_of_its_operands_does() {
    let mut random = fastrand::Rng::with_seed(1);
    let mut word = || -> String {
        (0..random.usize(..4)).map(|_| random.choice(['a', 'A', 'é', '*']).unwrap()).collect()
    };
    for operator in ["prefix", "suffix", "equals-ignore-case", "wildcard"].repeat(200) {
        let operands = [(); 4].map(|()| word().replace("**", "*").replace("**", "*"));
        let body = json!({"k": word()}).to_string();
        let matches = |condition| body_matches(&json!({"k": [condition]}).to_string(), &body);
        assert_eq!(
            matches(json!({"anything-but": {operator: operands}})),
            !operands.iter().any(|operand| matches(json!({operator: operand}))),
            "{operator} {operands:?} {body}"
        );
    }
}

#[test]
fn no_edit_of_a_policy_causes_a_panic() {
    let policy = r#"{"é":[{"numeric":[">",1,"<",2]},{"wildcard":"a\\**"},null],"$or":[{"a":{"b":[{"anything-but":{"prefix":["\""]}}]}},{"c":[{"cidr":"::/1"}]}]}"#;
    assert_eq!(refusal(policy), None);
    let (original, mut random) = (Vec::from_iter(policy.chars()), fastrand::Rng::with_seed(1));
    for _ in 0..5000 {
        let mut edited = original.clone();
        let start = random.usize(..edited.len());
        let end = (start + random.usize(..12)).min(edited.len());
        edited.splice(start..end, random.choice(["", "1", "[]", "{}", "\"\""]).unwrap().chars());
        let edited = String::from_iter(edited);
        if refusal(&edited).is_none() {
            assert!(!body_matches(&edited, "[]"), "{edited}");
        }
    }
}
