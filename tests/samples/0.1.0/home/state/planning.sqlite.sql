BEGIN TRANSACTION;
CREATE TABLE alembic_version (
	version_num VARCHAR(32) NOT NULL, 
	CONSTRAINT alembic_version_pkc PRIMARY KEY (version_num)
);
INSERT INTO "alembic_version" VALUES('1');
CREATE TABLE attempts (
	request_id BIGINT NOT NULL, 
	number INTEGER NOT NULL, 
	started BIGINT NOT NULL, 
	released BIGINT, 
	placement TEXT NOT NULL, 
	PRIMARY KEY (request_id, number)
);
INSERT INTO "attempts" VALUES(1,1,1798224577,1798224577,'[[["here"], [0], []]]');
INSERT INTO "attempts" VALUES(3,1,1798224577,1798224577,'[[["here"], [0], []]]');
INSERT INTO "attempts" VALUES(4,1,1798224577,1798224577,'[[["here"], [0], []]]');
INSERT INTO "attempts" VALUES(5,1,1798224577,1798224578,'[[["here"], [0], []]]');
INSERT INTO "attempts" VALUES(6,1,1798224578,1798224578,'[[["here"], [0], []]]');
INSERT INTO "attempts" VALUES(7,1,1798224578,1798224578,'[[["here"], [0], []]]');
INSERT INTO "attempts" VALUES(9,1,1798224581,1798224582,'[[["here"], [0], []]]');
INSERT INTO "attempts" VALUES(10,1,1798224582,1798224583,'[[["here"], [1], []]]');
INSERT INTO "attempts" VALUES(11,1,1798224583,NULL,'[[["w1", "w2", "w3"], [0, 1], []]]');
INSERT INTO "attempts" VALUES(20,1,1798224583,NULL,'[[["s1"], [0, 1], [0]]]');
INSERT INTO "attempts" VALUES(21,1,1798224583,NULL,'[[["s1"], [2, 3], [1]], [["s2"], [0, 1], [0]]]');
INSERT INTO "attempts" VALUES(23,1,1798224583,NULL,'[[["s1"], [4], []]]');
INSERT INTO "attempts" VALUES(31,1,1798224583,NULL,'[[["here"], [0], []]]');
INSERT INTO "attempts" VALUES(32,1,1798224583,NULL,'[[["here"], [1], []]]');
CREATE TABLE counters (
	name TEXT NOT NULL, 
	value BIGINT NOT NULL, 
	PRIMARY KEY (name)
);
INSERT INTO "counters" VALUES('id',33);
INSERT INTO "counters" VALUES('sequence',70);
INSERT INTO "counters" VALUES('noticed',69);
CREATE TABLE events (
	sequence INTEGER NOT NULL, 
	request_id BIGINT NOT NULL, 
	at BIGINT NOT NULL, 
	array_id BIGINT, 
	what TEXT NOT NULL, 
	state TEXT NOT NULL, 
	text TEXT NOT NULL, 
	cause TEXT, 
	PRIMARY KEY (sequence)
);
INSERT INTO "events" VALUES(1,1,1798224577,NULL,'submitted','planned','Submitted.',NULL);
INSERT INTO "events" VALUES(2,1,1798224577,NULL,'started','running','Started on here.',NULL);
INSERT INTO "events" VALUES(3,1,1798224577,NULL,'ended','completed','Completed. The agreement to end by 2026-12-25T19:49:37Z was met.',NULL);
INSERT INTO "events" VALUES(4,3,1798224577,2,'submitted','planned','Submitted.',NULL);
INSERT INTO "events" VALUES(5,4,1798224577,2,'submitted','planned','Submitted.',NULL);
INSERT INTO "events" VALUES(6,4,1798224577,2,'promised','planned','Promised to start by 2026-12-25T18:50:39Z.',NULL);
INSERT INTO "events" VALUES(7,3,1798224577,2,'started','running','Started on here.',NULL);
INSERT INTO "events" VALUES(8,3,1798224577,2,'ended','completed','Completed.',NULL);
INSERT INTO "events" VALUES(9,4,1798224577,2,'started','running','Started on here.',NULL);
INSERT INTO "events" VALUES(10,4,1798224577,2,'ended','failed','Failed with exit code 1.',NULL);
INSERT INTO "events" VALUES(11,5,1798224577,NULL,'submitted','planned','Submitted.',NULL);
INSERT INTO "events" VALUES(12,5,1798224577,NULL,'started','running','Started on here.',NULL);
INSERT INTO "events" VALUES(13,5,1798224578,NULL,'ended','timeout','Timed out with exit code 143: it reached its time limit.',NULL);
INSERT INTO "events" VALUES(14,6,1798224578,NULL,'submitted','planned','Submitted.',NULL);
INSERT INTO "events" VALUES(15,6,1798224578,NULL,'started','running','Started on here.',NULL);
INSERT INTO "events" VALUES(16,6,1798224578,NULL,'ended','failed','Failed with exit code 127: no-such-command: command not found.',NULL);
INSERT INTO "events" VALUES(17,7,1798224578,NULL,'submitted','planned','Submitted.',NULL);
INSERT INTO "events" VALUES(18,7,1798224578,NULL,'started','running','Started on here.',NULL);
INSERT INTO "events" VALUES(19,7,1798224578,NULL,'ended','completed','Completed.',NULL);
INSERT INTO "events" VALUES(20,8,1798224578,NULL,'submitted','held','Submitted, and held.',NULL);
INSERT INTO "events" VALUES(21,8,1798224578,NULL,'ended','cancelled','Cancelled.',NULL);
INSERT INTO "events" VALUES(22,9,1798224581,NULL,'submitted','planned','Submitted.',NULL);
INSERT INTO "events" VALUES(23,9,1798224581,NULL,'started','running','Started on here, for 1h.',NULL);
INSERT INTO "events" VALUES(24,10,1798224582,NULL,'submitted','planned','Submitted.',NULL);
INSERT INTO "events" VALUES(25,10,1798224582,NULL,'started','running','Started on here, for 1h.',NULL);
INSERT INTO "events" VALUES(26,9,1798224582,NULL,'ended','completed','Completed.',NULL);
INSERT INTO "events" VALUES(27,10,1798224583,NULL,'ended','completed','Completed.',NULL);
INSERT INTO "events" VALUES(28,11,1798224583,NULL,'submitted','planned','Submitted.',NULL);
INSERT INTO "events" VALUES(29,11,1798224583,NULL,'started','running','Started on w[1-3].',NULL);
INSERT INTO "events" VALUES(30,11,1798224583,NULL,'extended','running','Extended by 1h, to 2026-12-27T19:49:43Z.','asked');
INSERT INTO "events" VALUES(31,12,1798224583,NULL,'submitted','planned','Submitted.',NULL);
INSERT INTO "events" VALUES(32,12,1798224583,NULL,'promised','planned','Promised to start by 2026-12-25T18:50:43Z.',NULL);
INSERT INTO "events" VALUES(33,12,1798224583,NULL,'deploying','planned','Deploying image on w4.',NULL);
INSERT INTO "events" VALUES(34,13,1798224583,NULL,'submitted','planned','Submitted.',NULL);
INSERT INTO "events" VALUES(35,13,1798224583,NULL,'promised','planned','Promised to start by 2026-12-27T19:49:45Z.',NULL);
INSERT INTO "events" VALUES(36,14,1798224583,NULL,'submitted','planned','Submitted.',NULL);
INSERT INTO "events" VALUES(37,14,1798224583,NULL,'promised','planned','Promised to start by 2026-12-27T20:49:47Z.',NULL);
INSERT INTO "events" VALUES(38,15,1798224583,NULL,'submitted','planned','Submitted.',NULL);
INSERT INTO "events" VALUES(39,15,1798224583,NULL,'promised','planned','Promised to start by 2026-12-28T18:49:43Z.',NULL);
INSERT INTO "events" VALUES(40,16,1798224583,NULL,'submitted','planned','Submitted.',NULL);
INSERT INTO "events" VALUES(41,16,1798224583,NULL,'promised','planned','Promised to start by 2026-12-27T23:17:58Z.',NULL);
INSERT INTO "events" VALUES(42,17,1798224583,NULL,'submitted','planned','Submitted.',NULL);
INSERT INTO "events" VALUES(43,17,1798224583,NULL,'promised','planned','Promised to start by 2026-12-28T01:18:00Z.',NULL);
INSERT INTO "events" VALUES(44,18,1798224583,NULL,'submitted','held','Submitted, and held.',NULL);
INSERT INTO "events" VALUES(45,19,1798224583,NULL,'submitted','planned','Submitted.',NULL);
INSERT INTO "events" VALUES(46,19,1798224583,NULL,'blocked','blocked','Blocked: it waits for 18, which has no slot.',NULL);
INSERT INTO "events" VALUES(47,20,1798224583,NULL,'submitted','planned','Submitted.',NULL);
INSERT INTO "events" VALUES(48,20,1798224583,NULL,'started','running','Started on s1.',NULL);
INSERT INTO "events" VALUES(49,21,1798224583,NULL,'submitted','planned','Submitted.',NULL);
INSERT INTO "events" VALUES(50,21,1798224583,NULL,'started','running','Started on s[1-2].',NULL);
INSERT INTO "events" VALUES(51,22,1798224583,NULL,'submitted','planned','Submitted.',NULL);
INSERT INTO "events" VALUES(52,22,1798224583,NULL,'promised','planned','Fixed at 2026-12-30T18:49:43Z.',NULL);
INSERT INTO "events" VALUES(53,23,1798224583,NULL,'submitted','blocked','Submitted.',NULL);
INSERT INTO "events" VALUES(54,23,1798224583,NULL,'started','running','Started on s1.',NULL);
INSERT INTO "events" VALUES(55,24,1798224583,NULL,'submitted','planned','Submitted.',NULL);
INSERT INTO "events" VALUES(56,24,1798224583,NULL,'promised','planned','Fixed at 2027-02-03T18:49:43Z.',NULL);
INSERT INTO "events" VALUES(57,25,1798224583,NULL,'submitted','planned','Submitted.',NULL);
INSERT INTO "events" VALUES(58,27,1798224583,26,'submitted','planned','Submitted.',NULL);
INSERT INTO "events" VALUES(59,28,1798224583,26,'submitted','planned','Submitted.',NULL);
INSERT INTO "events" VALUES(60,27,1798224583,26,'promised','planned','Fixed at 2027-02-13T18:49:43Z.',NULL);
INSERT INTO "events" VALUES(61,28,1798224583,26,'promised','planned','Fixed at 2027-02-20T18:49:43Z.',NULL);
INSERT INTO "events" VALUES(62,29,1798224583,NULL,'submitted','tentative','Submitted.',NULL);
INSERT INTO "events" VALUES(63,29,1798224583,NULL,'promised','tentative','Fixed at 2027-03-05T18:49:43Z.',NULL);
INSERT INTO "events" VALUES(64,30,1798224583,NULL,'submitted','planned','Submitted.',NULL);
INSERT INTO "events" VALUES(65,30,1798224583,NULL,'promised','planned','Fixed at 2027-03-15T18:49:43Z.',NULL);
INSERT INTO "events" VALUES(66,31,1798224583,NULL,'submitted','planned','Submitted.',NULL);
INSERT INTO "events" VALUES(67,31,1798224583,NULL,'started','running','Started on here.',NULL);
INSERT INTO "events" VALUES(68,32,1798224583,NULL,'submitted','planned','Submitted.',NULL);
INSERT INTO "events" VALUES(69,32,1798224583,NULL,'started','running','Started on here.',NULL);
CREATE TABLE nodes (
	name TEXT NOT NULL, 
	down TEXT, 
	deployed TEXT, 
	drained TEXT, 
	unwell TEXT, 
	PRIMARY KEY (name)
);
INSERT INTO "nodes" VALUES('here',NULL,NULL,NULL,NULL);
INSERT INTO "nodes" VALUES('s1',NULL,NULL,NULL,NULL);
INSERT INTO "nodes" VALUES('s2',NULL,NULL,NULL,NULL);
INSERT INTO "nodes" VALUES('w1',NULL,NULL,NULL,NULL);
INSERT INTO "nodes" VALUES('w2',NULL,NULL,NULL,NULL);
INSERT INTO "nodes" VALUES('w3',NULL,NULL,NULL,NULL);
INSERT INTO "nodes" VALUES('w5',NULL,NULL,'a fan is broken',NULL);
INSERT INTO "nodes" VALUES('w4',NULL,NULL,NULL,NULL);
CREATE TABLE notices (
	place INTEGER NOT NULL, 
	channel TEXT NOT NULL, 
	occasion TEXT NOT NULL, 
	body TEXT NOT NULL, 
	about BIGINT NOT NULL, 
	number BIGINT NOT NULL, 
	made BIGINT NOT NULL, 
	due BIGINT, 
	PRIMARY KEY (place), 
	CONSTRAINT one_notice_an_occasion UNIQUE (about, channel, occasion, number)
);
INSERT INTO "notices" VALUES(1,'hook','start','',1,0,1798224577,NULL);
INSERT INTO "notices" VALUES(2,'hook','end','',1,0,1798224577,NULL);
INSERT INTO "notices" VALUES(3,'hook','start','',2,0,1798224577,NULL);
INSERT INTO "notices" VALUES(4,'hook','end','',2,0,1798224577,NULL);
INSERT INTO "notices" VALUES(5,'hook','failure','',2,0,1798224577,NULL);
INSERT INTO "notices" VALUES(6,'hook','start','',5,0,1798224577,NULL);
INSERT INTO "notices" VALUES(7,'hook','failure','',5,0,1798224578,NULL);
INSERT INTO "notices" VALUES(8,'hook','start','',6,0,1798224578,NULL);
INSERT INTO "notices" VALUES(9,'hook','failure','',6,0,1798224578,NULL);
INSERT INTO "notices" VALUES(10,'hook','start','',7,0,1798224578,NULL);
INSERT INTO "notices" VALUES(11,'hook','end','',7,0,1798224578,NULL);
INSERT INTO "notices" VALUES(12,'hook','end','',8,0,1798224578,NULL);
INSERT INTO "notices" VALUES(13,'hook','start','',9,0,1798224582,NULL);
INSERT INTO "notices" VALUES(14,'hook','start','',10,0,1798224582,NULL);
INSERT INTO "notices" VALUES(15,'hook','end','',9,0,1798224582,NULL);
INSERT INTO "notices" VALUES(16,'hook','end','',10,0,1798224583,NULL);
INSERT INTO "notices" VALUES(17,'hook','start','',11,0,1798224583,NULL);
INSERT INTO "notices" VALUES(18,'hook','start','',20,0,1798224583,NULL);
INSERT INTO "notices" VALUES(19,'hook','start','',21,0,1798224583,NULL);
INSERT INTO "notices" VALUES(20,'hook','start','',23,0,1798224583,NULL);
INSERT INTO "notices" VALUES(21,'hook','start','',31,0,1798224583,NULL);
INSERT INTO "notices" VALUES(22,'hook','start','',32,0,1798224583,NULL);
CREATE TABLE requests (
	id INTEGER NOT NULL, 
	user TEXT NOT NULL, 
	terms TEXT NOT NULL, 
	state TEXT NOT NULL, 
	real_state TEXT NOT NULL, 
	progress TEXT NOT NULL, 
	reason TEXT, 
	stopping TEXT, 
	slot TEXT, 
	placement TEXT, 
	submitted BIGINT NOT NULL, 
	duration BIGINT NOT NULL, 
	nodes BIGINT NOT NULL, 
	cpus BIGINT NOT NULL, 
	memory_mib BIGINT NOT NULL, 
	gpus BIGINT NOT NULL, 
	array_id BIGINT, 
	array_index BIGINT, 
	array_at_once BIGINT, 
	promise BIGINT, 
	started BIGINT, 
	ended BIGINT, 
	start BIGINT, 
	"end" BIGINT, 
	attempt INTEGER NOT NULL, 
	exit_code INTEGER, 
	PRIMARY KEY (id)
);
INSERT INTO "requests" VALUES(1,'root','{"demand": {"partition": "real"}, "duration": 60, "name": "na\u00efve ''name''", "deadline": 1798228177, "account": "past"}','completed','completed','{"withheld": true, "cpu_time_ms": 1, "peak_memory_mib": 12}',NULL,NULL,NULL,'[[["here"], [0], []]]',1798224577,60,1,1,1024,0,NULL,NULL,NULL,1798224577,1798224577,1798224577,1798224577,1798224577,1,0);
INSERT INTO "requests" VALUES(3,'root','{"demand": {"partition": "real"}, "duration": 60, "name": "script", "account": "past"}','completed','completed','{"withheld": true, "cpu_time_ms": 1, "peak_memory_mib": 12}',NULL,NULL,NULL,'[[["here"], [0], []]]',1798224577,60,1,1,1024,0,2,0,1,1798224577,1798224577,1798224577,1798224577,1798224577,1,0);
INSERT INTO "requests" VALUES(4,'root','{"demand": {"partition": "real"}, "duration": 60, "name": "script", "account": "past"}','failed','failed','{"withheld": true, "cpu_time_ms": 1, "peak_memory_mib": 12}',NULL,NULL,NULL,'[[["here"], [0], []]]',1798224577,60,1,1,1024,0,2,1,1,1798224639,1798224577,1798224577,1798224577,1798224577,1,1);
INSERT INTO "requests" VALUES(5,'root','{"demand": {"partition": "real"}, "duration": 1, "name": "sleep", "account": "past"}','timeout','timeout','{"withheld": true, "cpu_seconds": 1, "cpu_time_ms": 1, "peak_memory_mib": 12}','it reached its time limit',NULL,NULL,'[[["here"], [0], []]]',1798224577,1,1,1,1024,0,NULL,NULL,NULL,1798224577,1798224577,1798224578,1798224577,1798224578,1,143);
INSERT INTO "requests" VALUES(6,'root','{"demand": {"partition": "real"}, "duration": 60, "name": "no-such-command", "account": "past"}','failed','failed','{"withheld": true, "failure": "launch"}','no-such-command: command not found',NULL,NULL,'[[["here"], [0], []]]',1798224578,60,1,1,1024,0,NULL,NULL,NULL,1798224578,1798224578,1798224578,1798224578,1798224578,1,127);
INSERT INTO "requests" VALUES(7,'root','{"demand": {"partition": "real"}, "duration": 3600, "name": "echo", "account": "lab", "interactive": true}','completed','completed','{"withheld": true, "cpu_time_ms": 0, "peak_memory_mib": 13}',NULL,NULL,NULL,'[[["here"], [0], []]]',1798224578,3600,1,1,1024,0,NULL,NULL,NULL,1798224578,1798224578,1798224578,1798224578,1798224578,1,0);
INSERT INTO "requests" VALUES(8,'root','{"demand": {"partition": "real"}, "duration": 3600, "name": "true", "account": "lab"}','cancelled','cancelled','{}',NULL,NULL,NULL,NULL,1798224578,3600,1,1,1024,0,NULL,NULL,NULL,NULL,NULL,1798224578,NULL,1798224578,0,NULL);
INSERT INTO "requests" VALUES(9,'root','{"demand": {"nodes": 1, "cpus_per_task": 1, "partition": "real"}, "duration": 60, "name": "make.pilot", "longest": 3600, "account": "lab", "labels": [["campaign", "1"]]}','completed','completed','{"withheld": true, "cpu_seconds": 1, "cpu_time_ms": 213, "peak_memory_mib": 41}',NULL,NULL,NULL,'[[["here"], [0], []]]',1798224581,3600,1,1,1024,0,NULL,NULL,NULL,1798224581,1798224581,1798224582,1798224581,1798224582,1,0);
INSERT INTO "requests" VALUES(10,'root','{"demand": {"nodes": 1, "cpus_per_task": 1, "partition": "real"}, "duration": 60, "name": "make.pilot", "longest": 3600, "account": "lab", "labels": [["campaign", "2"]]}','completed','completed','{"withheld": true, "cpu_seconds": 1, "cpu_time_ms": 194, "peak_memory_mib": 41}',NULL,NULL,NULL,'[[["here"], [1], []]]',1798224582,3600,1,1,1024,0,NULL,NULL,NULL,1798224582,1798224582,1798224583,1798224582,1798224583,1,0);
INSERT INTO "requests" VALUES(11,'root','{"demand": {"nodes": 3, "partition": "whole"}, "duration": 172800, "name": "true", "extend": 3600, "extensions": 2, "warning": 300, "warning_signal": 15, "if_caught": true, "account": "lab"}','running','running','{"metered": 1798224583, "prepaid": 1036800}',NULL,NULL,'[1798224583, 1798400985, [["whole/2:2048", 3, 3, 2, 2048, []]]]','[[["w1", "w2", "w3"], [0, 1], []]]',1798224583,176400,3,6,6144,0,NULL,NULL,NULL,1798224583,1798224583,NULL,1798224583,1798400983,1,NULL);
INSERT INTO "requests" VALUES(12,'root','{"demand": {"nodes": 1, "exclusive": true, "partition": "whole"}, "duration": 3600, "name": "true", "deploy": "image", "account": "lab"}','planned','running','{"lead": 60, "chores": {"w4": "setup"}, "withheld": true, "metered": 1798224583, "prepaid": 7200}',NULL,NULL,'[1798224583, 1798228245, [["whole/2:2048", 1, 1, 2, 2048, []]]]','[[["w4"], [0, 1], []]]',1798224583,3600,1,2,2048,0,NULL,NULL,NULL,1798224583,1798224643,NULL,1798224643,1798228243,1,NULL);
INSERT INTO "requests" VALUES(13,'root','{"demand": {"nodes": 2, "partition": "whole"}, "duration": 3600, "name": "true", "guarantee": true, "requeue": 2, "account": "lab", "priority": 5, "notify": ["end"], "mail": "ada@example.org"}','planned','planned','{}',NULL,NULL,'[1798400985, 1798404587, [["whole/2:2048", 2, 2, 2, 2048, []]]]','[[["w1", "w2"], [0, 1], []]]',1798224583,3600,2,4,4096,0,NULL,NULL,NULL,1798400985,NULL,NULL,1798400985,1798404585,0,NULL);
INSERT INTO "requests" VALUES(14,'root','{"demand": {"nodes": 2, "partition": "whole"}, "name": "true", "range": {"dimension": "nodes", "most": 4, "powers_of_two": true}, "work": 28800, "efficiency": 0.9, "prefer": "largest", "account": "lab"}','planned','planned','{}',NULL,NULL,'[1798404587, 1798413478, [["whole/2:2048", 4, 4, 2, 2048, []]]]','[[["w1", "w2", "w3", "w4"], [0, 1], []]]',1798224583,8889,4,8,8192,0,NULL,NULL,NULL,1798404587,NULL,NULL,1798404587,1798413476,0,NULL);
INSERT INTO "requests" VALUES(15,'root','{"demand": {"nodes": 2, "partition": "whole", "exclude": ["w5"]}, "duration": 3600, "name": "true", "not_before": 1798483783, "range": {"dimension": "nodes", "most": 4, "step": 2}, "longest": 7200, "account": "lab"}','planned','planned','{}',NULL,NULL,'[1798483783, 1798490985, [["whole/2:2048", 4, 4, 2, 2048, []]]]','[[["w1", "w2", "w3", "w4"], [0, 1], []]]',1798224583,7200,4,8,8192,0,NULL,NULL,NULL,1798483783,NULL,NULL,1798483783,1798490983,0,NULL);
INSERT INTO "requests" VALUES(16,'root','{"demand": {"nodes": 2, "partition": "whole"}, "duration": 3600, "name": "true", "deadline": 1800816583, "spare_nodes": 1, "spare_time": 3600, "account": "lab"}','planned','planned','{"spare_nodes": 1}',NULL,NULL,'[1798413478, 1798420680, [["whole/2:2048", 3, 3, 2, 2048, []]]]','[[["w1", "w2", "w3"], [0, 1], []]]',1798224583,3600,3,6,6144,0,NULL,NULL,NULL,1798413478,NULL,NULL,1798413478,1798417078,0,NULL);
INSERT INTO "requests" VALUES(17,'root','{"demand": {"nodes": 4, "partition": "whole"}, "duration": 72000, "name": "true", "restartable": true, "min_slice": 3600, "account": "lab", "labels": [["by", "hand"]]}','planned','planned','{}',NULL,NULL,'[1798420680, 1798483783, [["whole/2:2048", 4, 4, 2, 2048, []]]]','[[["w1", "w2", "w3", "w4"], [0, 1], []]]',1798224583,63101,4,8,8192,0,NULL,NULL,NULL,1798420680,NULL,NULL,1798420680,1798483781,0,NULL);
INSERT INTO "requests" VALUES(18,'root','{"demand": {"partition": "whole"}, "duration": 3600, "name": "true", "account": "lab"}','held','held','{}',NULL,NULL,NULL,NULL,1798224583,3600,1,2,2048,0,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,0,NULL);
INSERT INTO "requests" VALUES(19,'root','{"demand": {"partition": "whole"}, "duration": 3600, "name": "true", "after": [11], "after_any": [18], "account": "lab"}','blocked','blocked','{}','it waits for 18, which has no slot',NULL,NULL,NULL,1798224583,3600,1,2,2048,0,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,0,NULL);
INSERT INTO "requests" VALUES(20,'root','{"demand": {"cpus_per_task": 2, "memory_mib": 1024, "gpus": 1, "gpu_model": "a100", "gpu_memory_mib": 40960, "partition": "shared", "licences": [["solver", 1]]}, "duration": 3600, "name": "true", "account": "lab"}','running','running','{"metered": 1798224583, "prepaid": 7200}',NULL,NULL,'[1798224583, 1798228185, [["s1", 1, 1, 2, 1024, [["a100", 81920]]]]]','[[["s1"], [0, 1], [0]]]',1798224583,3600,1,2,1024,1,NULL,NULL,NULL,1798224583,1798224583,NULL,1798224583,1798228183,1,NULL);
INSERT INTO "requests" VALUES(21,'root','{"demand": {"nodes": 2, "tasks": 4, "gpus_per_node": 1, "partition": "shared", "features": ["fast"], "tasks_per_node": 2, "memory_per_cpu_mib": 512}, "duration": 3600, "name": "true", "account": "lab"}','running','running','{"metered": 1798224583, "prepaid": 14400}',NULL,NULL,'[1798224583, 1798228185, [["s1", 1, 2, 2, 1024, [["a100", 81920]]], ["s2", 1, 2, 2, 1024, [["a100", 81920]]]]]','[[["s1"], [2, 3], [1]], [["s2"], [0, 1], [0]]]',1798224583,3600,2,4,2048,2,NULL,NULL,NULL,1798224583,1798224583,NULL,1798224583,1798228183,1,NULL);
INSERT INTO "requests" VALUES(22,'root','{"demand": {"exclusive": true, "partition": "shared", "on": ["s2"]}, "duration": 3600, "name": "true", "at": 1798656583, "account": "lab"}','planned','planned','{}',NULL,NULL,'[1798656583, 1798660185, [["s2", 1, 1, 8, 8192, [["a100", 81920], ["a100", 81920]]]]]',NULL,1798224583,3600,1,8,8192,2,NULL,NULL,NULL,1798656583,NULL,NULL,1798656583,1798660183,0,NULL);
INSERT INTO "requests" VALUES(23,'root','{"demand": {"partition": "shared"}, "duration": 3600, "name": "true", "background": true, "account": "lab"}','running','running','{"metered": 1798224583}',NULL,NULL,'[1798224583, 1798228185, [["s1", 1, 1, 1, 1024, []]]]','[[["s1"], [4], []]]',1798224583,3600,1,1,1024,0,NULL,NULL,NULL,NULL,1798224583,NULL,1798224583,1798228183,1,NULL);
INSERT INTO "requests" VALUES(24,'root','{"demand": {"nodes": 2, "partition": "whole"}, "duration": 14400, "kind": "reservation", "at": 1801680583, "lend": true, "release_idle": 3600, "users": ["nobody"], "accounts": ["lab"], "account": "lab"}','planned','planned','{}',NULL,NULL,'[1801680583, 1801694983, [["whole/2:2048", 2, 2, 2, 2048, []]]]','[[["w1", "w2"], [0, 1], []]]',1798224583,14400,2,4,4096,0,NULL,NULL,NULL,1801680583,NULL,NULL,1801680583,1801694983,0,NULL);
INSERT INTO "requests" VALUES(25,'root','{"demand": {"partition": "whole"}, "duration": 3600, "name": "true", "inside": 24, "account": "lab"}','planned','planned','{}',NULL,NULL,NULL,NULL,1798224583,3600,1,2,2048,0,NULL,NULL,NULL,NULL,NULL,NULL,1801680583,1801684183,0,NULL);
INSERT INTO "requests" VALUES(27,'root','{"demand": {"cpus_per_task": 1, "partition": "shared"}, "duration": 3600, "kind": "reservation", "at": 1802544583, "account": "lab"}','planned','planned','{}',NULL,NULL,'[1802544583, 1802548183, [["s1", 1, 1, 1, 1024, []]]]',NULL,1798224583,3600,1,1,1024,0,26,1,NULL,1802544583,NULL,NULL,1802544583,1802548183,0,NULL);
INSERT INTO "requests" VALUES(28,'root','{"demand": {"cpus_per_task": 1, "partition": "shared"}, "duration": 3600, "kind": "reservation", "at": 1803149383, "account": "lab"}','planned','planned','{}',NULL,NULL,'[1803149383, 1803152983, [["s1", 1, 1, 1, 1024, []]]]',NULL,1798224583,3600,1,1,1024,0,26,2,NULL,1803149383,NULL,NULL,1803149383,1803152983,0,NULL);
INSERT INTO "requests" VALUES(29,'root','{"demand": {"cpus_per_task": 1, "partition": "shared"}, "duration": 3600, "kind": "reservation", "at": 1804272583, "tentative": 864000, "account": "lab"}','tentative','planned','{"lapses": 1799088583}',NULL,NULL,'[1804272583, 1804276183, [["s1", 1, 1, 1, 1024, []]]]',NULL,1798224583,3600,1,1,1024,0,NULL,NULL,NULL,1804272583,NULL,NULL,1804272583,1804276183,0,NULL);
INSERT INTO "requests" VALUES(30,'root','{"demand": {"exclusive": true, "partition": "whole", "on": ["w1", "w2", "w3", "w4"]}, "duration": 3600, "kind": "reservation", "name": "maintenance", "at": 1805136583, "maintenance": true}','planned','planned','{}',NULL,NULL,'[1805136583, 1805140183, [["whole/2:2048", 4, 4, 2, 2048, []]]]','[[["w1", "w2", "w3", "w4"], [0, 1], []]]',1798224583,3600,4,8,8192,0,NULL,NULL,NULL,1805136583,NULL,NULL,1805136583,1805140183,0,NULL);
INSERT INTO "requests" VALUES(31,'root','{"demand": {"partition": "real"}, "duration": 3600, "name": "ends", "account": "lab"}','running','running','{"metered": 1798224583, "prepaid": 3600}',NULL,NULL,'[1798224583, 1798228185, [["here", 1, 1, 1, 1024, []]]]','[[["here"], [0], []]]',1798224583,3600,1,1,1024,0,NULL,NULL,NULL,1798224583,1798224583,NULL,1798224583,1798228183,1,NULL);
INSERT INTO "requests" VALUES(32,'root','{"demand": {"partition": "real"}, "duration": 3600, "name": "lost", "account": "lab"}','running','running','{"metered": 1798224583, "prepaid": 3600}',NULL,NULL,'[1798224583, 1798228185, [["here", 1, 1, 1, 1024, []]]]','[[["here"], [1], []]]',1798224583,3600,1,1,1024,0,NULL,NULL,NULL,1798224583,1798224583,NULL,1798224583,1798228183,1,NULL);
CREATE TABLE submissions (
	id INTEGER NOT NULL, 
	user TEXT NOT NULL, 
	"key" TEXT, 
	command BLOB NOT NULL, 
	PRIMARY KEY (id), 
	CONSTRAINT one_submission_a_key UNIQUE (user, "key")
);
INSERT INTO "submissions" VALUES(1,'root','0cda768009b52c30c98453d0421a34c1',X'0A046563686F0A0D6E61C3AF7665202774657874271A142F746D702F6363732D73616D706C652F776F726B2212504154483D2F62696E3A2F7573722F62696E2214484F4D453D2F746D702F6363732D73616D706C65221D4343535F484F4D453D2F746D702F6363732D73616D706C652F686F6D652203413D314012');
INSERT INTO "submissions" VALUES(2,'root','once',X'122023212F62696E2F73680A6578697420244343535F41525241595F494E4445580A1A142F746D702F6363732D73616D706C652F776F726B2212504154483D2F62696E3A2F7573722F62696E2214484F4D453D2F746D702F6363732D73616D706C65221D4343535F484F4D453D2F746D702F6363732D73616D706C652F686F6D654012');
INSERT INTO "submissions" VALUES(5,'root','eb9a44f3de9a411828f24a908b96dfc8',X'0A05736C6565700A01391A142F746D702F6363732D73616D706C652F776F726B2212504154483D2F62696E3A2F7573722F62696E2214484F4D453D2F746D702F6363732D73616D706C65221D4343535F484F4D453D2F746D702F6363732D73616D706C652F686F6D654012');
INSERT INTO "submissions" VALUES(6,'root','e5a2a8aca6d9dd7350bd381c931895cd',X'0A0F6E6F2D737563682D636F6D6D616E641A142F746D702F6363732D73616D706C652F776F726B2212504154483D2F62696E3A2F7573722F62696E2214484F4D453D2F746D702F6363732D73616D706C65221D4343535F484F4D453D2F746D702F6363732D73616D706C652F686F6D654012');
INSERT INTO "submissions" VALUES(7,'root','b3e333e7aafd67b13a11a1af905758ce',X'0A046563686F0A046B6570741A142F746D702F6363732D73616D706C652F776F726B2212504154483D2F62696E3A2F7573722F62696E2214484F4D453D2F746D702F6363732D73616D706C65221D4343535F484F4D453D2F746D702F6363732D73616D706C652F686F6D6530014012');
INSERT INTO "submissions" VALUES(8,'root','e591975dc270d9d518e34430a8495161',X'0A04747275651A142F746D702F6363732D73616D706C652F776F726B2212504154483D2F62696E3A2F7573722F62696E2214484F4D453D2F746D702F6363732D73616D706C65221D4343535F484F4D453D2F746D702F6363732D73616D706C652F686F6D654012');
INSERT INTO "submissions" VALUES(9,'root','campaign 1798224581.4704862 pilot-1-1.log',X'0A1F2F746D702F6363732D73616D706C652F76656E762F62696E2F707974686F6E0A022D500A022D6D0A136363732E63616D706169676E732E70696C6F740A01310A01311A012F2212504154483D2F62696E3A2F7573722F62696E2214484F4D453D2F746D702F6363732D73616D706C65221D4343535F484F4D453D2F746D702F6363732D73616D706C652F686F6D652A222F746D702F6363732D73616D706C652F776F726B2F70696C6F742D312D312E6C6F674012');
INSERT INTO "submissions" VALUES(10,'root','campaign 1798224582.2316732 pilot-2-1.log',X'0A1F2F746D702F6363732D73616D706C652F76656E762F62696E2F707974686F6E0A022D500A022D6D0A136363732E63616D706169676E732E70696C6F740A01320A01311A012F2212504154483D2F62696E3A2F7573722F62696E2214484F4D453D2F746D702F6363732D73616D706C65221D4343535F484F4D453D2F746D702F6363732D73616D706C652F686F6D652A222F746D702F6363732D73616D706C652F776F726B2F70696C6F742D322D312E6C6F674012');
INSERT INTO "submissions" VALUES(11,'root','9e12f15765fd15c82df9557b3a4c1327',X'0A04747275651A142F746D702F6363732D73616D706C652F776F726B2212504154483D2F62696E3A2F7573722F62696E2214484F4D453D2F746D702F6363732D73616D706C65221D4343535F484F4D453D2F746D702F6363732D73616D706C652F686F6D654012');
INSERT INTO "submissions" VALUES(12,'root','a1c232acdf4e87deb1a474f845627fd8',X'0A04747275651A142F746D702F6363732D73616D706C652F776F726B2212504154483D2F62696E3A2F7573722F62696E2214484F4D453D2F746D702F6363732D73616D706C65221D4343535F484F4D453D2F746D702F6363732D73616D706C652F686F6D654012');
INSERT INTO "submissions" VALUES(13,'root','a5916195db0ec716b4041bbbd7e9507a',X'0A04747275651A142F746D702F6363732D73616D706C652F776F726B2212504154483D2F62696E3A2F7573722F62696E2214484F4D453D2F746D702F6363732D73616D706C65221D4343535F484F4D453D2F746D702F6363732D73616D706C652F686F6D654012');
INSERT INTO "submissions" VALUES(14,'root','d181bfac6c791b6d7f5082c7a5e818d2',X'0A04747275651A142F746D702F6363732D73616D706C652F776F726B2212504154483D2F62696E3A2F7573722F62696E2214484F4D453D2F746D702F6363732D73616D706C65221D4343535F484F4D453D2F746D702F6363732D73616D706C652F686F6D654012');
INSERT INTO "submissions" VALUES(15,'root','a9360ebe3ea83e95899f9be322e5d8d5',X'0A04747275651A142F746D702F6363732D73616D706C652F776F726B2212504154483D2F62696E3A2F7573722F62696E2214484F4D453D2F746D702F6363732D73616D706C65221D4343535F484F4D453D2F746D702F6363732D73616D706C652F686F6D654012');
INSERT INTO "submissions" VALUES(16,'root','19904b68e80cab1d0c8256ecf84e6f69',X'0A04747275651A142F746D702F6363732D73616D706C652F776F726B2212504154483D2F62696E3A2F7573722F62696E2214484F4D453D2F746D702F6363732D73616D706C65221D4343535F484F4D453D2F746D702F6363732D73616D706C652F686F6D654012');
INSERT INTO "submissions" VALUES(17,'root','805389e3d3cdd13f8abc1dfbdd0d7697',X'0A04747275651A142F746D702F6363732D73616D706C652F776F726B2212504154483D2F62696E3A2F7573722F62696E2214484F4D453D2F746D702F6363732D73616D706C65221D4343535F484F4D453D2F746D702F6363732D73616D706C652F686F6D654012');
INSERT INTO "submissions" VALUES(18,'root','1caa0b3fd8f223db5486cdefd3e717b9',X'0A04747275651A142F746D702F6363732D73616D706C652F776F726B2212504154483D2F62696E3A2F7573722F62696E2214484F4D453D2F746D702F6363732D73616D706C65221D4343535F484F4D453D2F746D702F6363732D73616D706C652F686F6D654012');
INSERT INTO "submissions" VALUES(19,'root','732044eae6e4d2aea7c712784b975825',X'0A04747275651A142F746D702F6363732D73616D706C652F776F726B2212504154483D2F62696E3A2F7573722F62696E2214484F4D453D2F746D702F6363732D73616D706C65221D4343535F484F4D453D2F746D702F6363732D73616D706C652F686F6D654012');
INSERT INTO "submissions" VALUES(20,'root','fbfa9aa1e1532320b37e749f3a293bcd',X'0A04747275651A142F746D702F6363732D73616D706C652F776F726B2212504154483D2F62696E3A2F7573722F62696E2214484F4D453D2F746D702F6363732D73616D706C65221D4343535F484F4D453D2F746D702F6363732D73616D706C652F686F6D654012');
INSERT INTO "submissions" VALUES(21,'root','63452b28b49e0e65b91a7cd66d5436f4',X'0A04747275651A142F746D702F6363732D73616D706C652F776F726B2212504154483D2F62696E3A2F7573722F62696E2214484F4D453D2F746D702F6363732D73616D706C65221D4343535F484F4D453D2F746D702F6363732D73616D706C652F686F6D654012');
INSERT INTO "submissions" VALUES(22,'root','71fd3fb29a8e0714f66e63af7f534010',X'0A04747275651A142F746D702F6363732D73616D706C652F776F726B2212504154483D2F62696E3A2F7573722F62696E2214484F4D453D2F746D702F6363732D73616D706C65221D4343535F484F4D453D2F746D702F6363732D73616D706C652F686F6D654012');
INSERT INTO "submissions" VALUES(23,'root','9ec4d0846205c94c3b83e29c5e0d5199',X'0A04747275651A142F746D702F6363732D73616D706C652F776F726B2212504154483D2F62696E3A2F7573722F62696E2214484F4D453D2F746D702F6363732D73616D706C65221D4343535F484F4D453D2F746D702F6363732D73616D706C652F686F6D654012');
INSERT INTO "submissions" VALUES(24,'root','6d0822a72b3ecd1c7204e73dc54c51f3',X'');
INSERT INTO "submissions" VALUES(25,'root','5e5f6ee82ac1c8f5550c13e757b21882',X'0A04747275651A142F746D702F6363732D73616D706C652F776F726B2212504154483D2F62696E3A2F7573722F62696E2214484F4D453D2F746D702F6363732D73616D706C65221D4343535F484F4D453D2F746D702F6363732D73616D706C652F686F6D654012');
INSERT INTO "submissions" VALUES(26,'root','8cc0c44d47e4f3ee2c03f614a750fa07',X'');
INSERT INTO "submissions" VALUES(29,'root','c4d7441c4f90f4dcbf93e182d0d767b2',X'');
INSERT INTO "submissions" VALUES(30,'root','fcb8004d80b2a94fb7fa54a1d44ab7b1',X'');
INSERT INTO "submissions" VALUES(31,'root','2618b319e6a2492a9688e9f1b2e0be39',X'0A0273680A022D630A3D746F75636820626567616E24303B20756E74696C205B202D652067617465205D3B20646F20736C65657020302E30353B20646F6E653B206578697420350A04656E64731A142F746D702F6363732D73616D706C652F776F726B2212504154483D2F62696E3A2F7573722F62696E2214484F4D453D2F746D702F6363732D73616D706C65221D4343535F484F4D453D2F746D702F6363732D73616D706C652F686F6D652A092F6465762F6E756C6C4012');
INSERT INTO "submissions" VALUES(32,'root','1e64dfca690442cf518c0057b9226a37',X'0A0273680A022D630A3D746F75636820626567616E24303B20756E74696C205B202D652067617465205D3B20646F20736C65657020302E30353B20646F6E653B206578697420350A046C6F73741A142F746D702F6363732D73616D706C652F776F726B2212504154483D2F62696E3A2F7573722F62696E2214484F4D453D2F746D702F6363732D73616D706C65221D4343535F484F4D453D2F746D702F6363732D73616D706C652F686F6D652A092F6465762F6E756C6C4012');
CREATE INDEX requests_by_state ON requests (state, id);
CREATE INDEX requests_by_real_state ON requests (real_state);
CREATE INDEX requests_by_array ON requests (array_id, array_index);
CREATE INDEX events_by_request ON events (request_id);
CREATE INDEX notices_by_due ON notices (channel, due, place);
COMMIT;
