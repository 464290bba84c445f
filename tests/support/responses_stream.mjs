// `node responses_stream.mjs URL BODY`, beside an installed `openai`: prints the events and the final response.

import OpenAI from "openai";

const [baseURL, body] = process.argv.slice(2);
const stream = new OpenAI({ baseURL, apiKey: "none" }).responses.stream(JSON.parse(body));
const events = [];
for await (const event of stream) events.push(event);
console.log(JSON.stringify({ events, response: await stream.finalResponse() }));
