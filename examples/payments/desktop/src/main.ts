import "@fontsource-variable/inter";
import { mount } from "svelte";
import "./style.css";
import App from "./ui/App.svelte";

mount(App, { target: document.body });
