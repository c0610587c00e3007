"""Prints TypeScript types for the calls that the page may make, as Blitz's JSON spells them."""

from blitzctl.web.bridge import methods

declared = {}


def type_of(field):
    if field.message_type and field.message_type.GetOptions().map_entry:
        return f"Record<string, {declare(field.message_type.fields_by_name['value'].message_type)}>"
    if field.message_type and field.message_type.name != "Timestamp":
        name = declare(field.message_type)
    elif field.message_type or field.type in (field.TYPE_STRING, field.TYPE_BYTES):
        name = "string"
    else:
        name = "boolean" if field.type == field.TYPE_BOOL else "number"
    return f"{name}[]" if field.is_repeated else f"{name} | null" if field.has_presence else name


def declare(message):
    name = message.name
    if name not in declared:
        declared[name] = ""
        fields = {field.name: type_of(field) for field in message.fields if field.name != "caller"}
        if name == "Event":
            bodies = (
                f'({{ type: "{f.name}" }} & {f.message_type.name})'
                for f in message.oneofs_by_name["body"].fields
            )
            head = "{ seq?: number; session: string; run: string | null; time: string }"
            declared[name] = f"{head} & ({' | '.join(bodies)})"
        else:
            if name == "Media":
                fields["size"] = "number"
                del fields["data"]
            declared[name] = f"{{ {'; '.join(f'{key}: {kind}' for key, kind in fields.items())} }}"
    return name


calls = [
    f"{name}: {{ request: {declare(method.input_type)}; response: {declare(method.output_type)} }};"
    for name, (_, method) in methods().items()
]
calls += [
    "Ping: { request: object; response: never };",
    "Submit: { request: { session: string; text: string }; response: Submitted };",
]
declared["Submitted"] = "{ session: string; markdown: string; diff: string; refill: string; review?: string }"
print("export interface Calls {", *calls, "}", sep="\n")
print(*(f"export type {name} = {body};" for name, body in declared.items()), sep="\n")
